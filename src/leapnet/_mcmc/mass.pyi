from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.mass_hint import MassHint

class Mass(Update):
    def __init__(self, chain: Chain, hint: MassHint, is_local: bool) -> None: ...
