"""What every model states about itself: its blocks of parameters and their prior."""
