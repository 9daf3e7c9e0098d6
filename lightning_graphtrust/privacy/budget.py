"""Which steps ε is charged for, across early stops, resumed fits and further fits."""

from dataclasses import dataclass, field
from typing import Any

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.journal import StepJournal
from lightning_graphtrust.privacy.mechanism import PrivacyMechanism


@dataclass
class Budget:
    """The steps that were taken, and those that could have been.

    A run that stops, or picks a checkpoint, by looking at its own noisy weights can favour the moments at which they
    reveal most. Its guarantee is therefore that of the longest run that it might have been, not of the steps taken.

    Attributes:
        reserved: The whole plan of such a run.
        first_step: The length of ``taken`` when the present fit began.
        last_step: The length of ``taken`` at which the present fit must end.
    """

    mechanism: PrivacyMechanism
    taken: Ledger = field(default_factory=Ledger)
    reserved: Ledger = field(default_factory=Ledger)
    journal: StepJournal = field(default_factory=StepJournal)
    z: float = 0.0
    first_step: int = 0
    last_step: int = 0

    @property
    def charged(self) -> Ledger:
        return self.taken.covering(self.reserved)

    @property
    def planned(self) -> Ledger:
        """``reserved``, with the rest of the present fit once that has taken a step."""
        if not self.first_step < self.taken.steps < self.last_step:
            return self.reserved
        left = self.last_step - self.taken.steps
        return self.reserved.covering(self.taken.spend(self.z, self.mechanism.sample_rate, left))

    def to_dict(self) -> dict[str, Any]:
        """Anything may yet stop the fit, or pick this checkpoint, so its whole plan is reserved."""
        return {"ledger": self.taken.to_list(), "reserved": self.planned.to_list(), "journal": self.journal.name}

    def load(self, state: dict[str, Any]) -> None:
        self.record(Ledger.from_list(state["ledger"]), Ledger.from_list(state.get("reserved", ())))
        self.journal = StepJournal(state.get("journal", self.journal.name))

    def record(self, taken: Ledger, reserved: Ledger) -> None:
        """Loading an earlier checkpoint gives no privacy back, and another run's checkpoint brings its own cost."""
        self.taken, self.reserved = self.taken.covering(taken), self.reserved.covering(reserved)

    def resume(self, ranks: Ranks) -> None:
        """Charge the steps that followed a checkpoint. Without their journal, that may be all of its plan."""
        journalled = ranks.broadcast(self.journal.read())
        known, self.taken = self.taken.steps, self.charged if journalled is None else self.taken.covering(journalled)
        if self.taken.steps > known:
            verb = "may have taken" if journalled is None else "took"
            warn(f"The earlier run {verb} {self.taken.steps - known} more step(s) after this checkpoint. They count.")
        if ranks.leads:
            self.journal.start(self.taken)

    def choose_noise(self, planned: int) -> float:
        """A fit that follows another keeps its calibrated noise."""
        keeps = self.taken.steps and self.mechanism.noise_multiplier is None
        self.z = self.taken.history[-1][0] if keeps else self.mechanism.noise_for(planned)
        return self.z

    def begin(self, wanted: int, resumed: bool) -> None:
        """Plan as many of ``wanted`` steps as the cap allows. Only a resumed fit can use up what was reserved."""
        mechanism, history = self.mechanism, self.reserved.history
        if not (resumed and history and history[-1][:2] == (self.z, mechanism.sample_rate)):
            self.taken = self.charged
        allowed = mechanism.affordable(self.taken, self.z, wanted)
        self.first_step, self.last_step = self.taken.steps, self.taken.steps + allowed
        self.require_step()
        if allowed < wanted:
            warn(f"Training will stop after {allowed} of {wanted} steps, where ε reaches {mechanism.cap:g}.")

    def reserve(self) -> None:
        """Charge the rest of the present fit, whether or not it is carried out."""
        self.reserved = self.planned

    def require_step(self) -> None:
        require(
            self.taken.steps < self.last_step,
            f"Another step would pass the privacy budget (ε = {self.mechanism.cap}) after {self.taken.steps} steps. "
            "Raise max_epsilon or the noise to train further.",
        )

    def spend(self, journals: bool = False) -> None:
        self.taken = self.taken.spend(self.z, self.mechanism.sample_rate)
        if journals:
            self.journal.update(self.taken)

    def charge_release(self) -> float:
        """Spend one Gaussian release, and return its σ."""
        self.choose_noise(1)
        self.begin(1, resumed=False)
        self.spend()
        return self.z


def require_covered(steps: int, ledger: Ledger) -> None:
    require(
        steps <= ledger.steps,
        f"The weights have had {steps} steps, but the privacy ledger records {ledger.steps}, so no ε can cover them. "
        "Train privately from the start.",
    )
