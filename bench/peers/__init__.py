"""leapnet's samplers against NumPyro, nutpie and CmdStan."""
