from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.target import Target

class Mass(Update):
    def __init__(self, chain: Chain, target: Target, is_local: bool) -> None: ...
