from leapnet._mcmc.chain import Chain, Update

class Collapsing(Update):
    def __init__(self, chain: Chain, inner: Update) -> None: ...
