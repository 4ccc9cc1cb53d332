"""A clock for the `clock` option that moves only when a test moves it."""


class Clock:
    def __init__(self):
        self.ms = 1_700_000_000_000

    def __call__(self):
        return self.ms / 1000

    def advance(self, seconds):
        self.ms += round(seconds * 1000)
