"""Trial calls that find what a kernel takes: arrays, memory order, conventions and formats."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.code_reading import Hints
from pytest_gemm.kernels.kernel import Dialect
from pytest_gemm.model.case import SECOND, Case
from pytest_gemm.model.errors import Unavailable
from pytest_gemm.model.formats import ALL_FORMATS, Formats, format_of
from pytest_gemm.model.symptom import REFUSALS, Blame, Sign, Symptom
from pytest_gemm.ops.interface import Convention, Use
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session

_MISUNDERSTANDINGS = ("TypeError", "AttributeError")  # how arrays of another library usually end


@dataclass(frozen=True)
class Trial:
    plan: Plan
    outcome: Outcome
    convention: Convention | None = None  # that the plan has adopted
    usual_failure: str = ""  # what the usual call ran into, if another convention was adopted

    @property
    def progress(self) -> tuple[object, ...]:
        """How far the call got."""
        symptom = self.outcome.symptom or Symptom(Sign.WRONG_VALUE, "")
        is_understood = symptom.ended_by not in _MISUNDERSTANDINGS
        has_result = self.outcome.result is not None
        return has_result, bool(self.absent), not self.refused, symptom.lines, is_understood

    @property
    def is_tiny(self) -> bool:
        """False if the first shape was refused, and whole tiles were sent instead."""
        return self.outcome.case == self.plan.first_case

    @property
    def wrong_outputs(self) -> float:
        return math.inf if self.outcome.wrong is None else float(self.outcome.wrong.mean())

    @property
    def refused(self) -> bool:
        """Whether it raised an exception that another way of calling might avoid."""
        return self.outcome.sign in REFUSALS and not self.shows_a_bug

    @property
    def shows_a_bug(self) -> bool:
        """Whether it raised an exception that no way of calling excuses."""
        symptom = self.outcome.symptom
        return bool(symptom and symptom.blame is Blame.BUG and not symptom.absent)

    @property
    def refuses_the_dtype(self) -> bool:
        return bool(self.outcome.symptom and self.outcome.symptom.may_refuse_the_dtype)

    @property
    def ends_the_search(self) -> bool:
        return self.outcome.passed or self.outcome.sign is Sign.HUNG or self.shows_a_bug

    @property
    def absent(self) -> Unavailable | None:
        return self.outcome.symptom.absent if self.outcome.symptom else None

    @property
    def right_in_its_format(self) -> bool:
        return self.outcome.passed and not self.answered_in

    @property
    def answered_in(self) -> Formats | None:
        """The format of the result, if that is not one that these formats allow."""
        result, formats = self.outcome.result, self.plan.formats
        output = None if result is None else format_of(result.dtype)
        if output is None or output == formats.c:
            return None
        allowed = output.holds(formats.c) and formats.named_output is None
        return None if allowed else Formats(output, output)


Search = Callable[[Session, Sequence[Dialect]], Trial]


def on_fixed_shapes(search: Search, session: Session, dialects: Sequence[Dialect]) -> Trial:
    """Search on the usual small shapes, and on the user's own only if no call is correct there.

    At a shape of the user's, a bug could be taken for the sign of another calling convention.
    """
    plan, worker, search = session.plan, session.worker, partial(_gpu_first, search)
    if plan.shapes.requested and plan.with_any_shape.first_case:
        with worker.without_extra_time():  # a kernel may loop on a shape that the user left out
            trial = search(session.under(plan.with_any_shape), dialects)
        found = trial.plan.but(settings=replace(trial.plan.settings, shapes=plan.settings.shapes))
        if (trial.outcome.passed or trial.absent) and found.first_case:
            return replace(trial, plan=found)
        worker.restart()  # the failure may have damaged the process
    return search(session, dialects)


def _gpu_first(search: Search, session: Session, dialects: Sequence[Dialect]) -> Trial:
    """If the GPU is the likelier device, try the CPU only when every call there is refused."""
    on_the_cpu = [dialect for dialect in dialects if dialect.device != "cuda"]
    if dialects[0] in on_the_cpu or not on_the_cpu:
        return search(session, dialects)
    on_the_gpu = search(session, [dialect for dialect in dialects if dialect.device == "cuda"])
    if not on_the_gpu.refused:
        return on_the_gpu
    trial = search(session, on_the_cpu)
    return trial if trial.outcome.passed else max(on_the_gpu, trial, key=_how_far_it_ran)


def _how_far_it_ran(trial: Trial) -> tuple[object, ...]:
    """A device error on CPU arrays is our wrong guess, so it ranks below any refusal."""
    return (
        (False, *trial.progress) if trial.outcome.sign is Sign.CRASHED else (True, *trial.progress)
    )


def discover(session: Session, dialects: Sequence[Dialect]) -> Trial:
    """As `settle`, under another convention if the usual one is not the kernel's."""
    usual, plan = settle(session, dialects), session.plan
    if usual.ends_the_search or usual.absent:
        return usual
    best, name = usual, plan.binding.name_of(SECOND)
    # Scales with axes that a kernel does not expect give its result more axes.
    is_misshapen = usual.outcome.sign is Sign.BAD_RESULT and bool(plan.operation.operands.scales)
    is_refused = usual.refused or is_misshapen or not usual.is_tiny
    for convention in plan.operation.interface.conventions():
        is_hinted = name in convention.hints or convention.use is Use.ADOPTED_IF_WRONG
        # An argument of another rank explains a result of another shape.
        is_hinted |= convention.changes_rank and usual.outcome.sign is Sign.BAD_RESULT
        if (
            not (convention.is_adopted and (is_refused or is_hinted))
            or convention.without in plan.roles
        ):
            continue
        if (declared := plan.assigning(convention.declaration)).first_case:
            other = replace(settle(session.under(declared), dialects), convention=convention)
            if other.outcome.passed:
                # On square tiles nothing was refused, so only a name can say what was meant.
                is_meant = usual.refused or is_misshapen or other.is_tiny or is_hinted
                return _unless_it_hides_a_bug(session, other, usual) if is_meant else usual
            is_a_rival = convention.use is Use.ADOPTED_IF_REFUSED or usual.outcome.result is None
            if is_a_rival and _is_more_telling(other, best):
                best = other
    return best


def _unless_it_hides_a_bug(session: Session, adopted: Trial, usual: Trial) -> Trial:
    """Repeat the usual call with the arrays that are now known to work, and judge its exception.

    Operands of the wrong shape explain an IndexError, but not a missing attribute or key.
    """
    plan = usual.plan.but(dialect=adopted.plan.dialect)
    if plan.dialect != usual.plan.dialect:
        usual = _try(session, plan, usual.outcome.case)
    symptom = usual.outcome.symptom
    if not (symptom and adopted.convention):
        return adopted
    is_explained = symptom.ended_by == IndexError.__name__ or adopted.convention.changes_types
    if usual.shows_a_bug or (usual.refused and not (usual.refuses_the_dtype or is_explained)):
        return usual
    return replace(adopted, usual_failure=symptom.reason if usual.outcome.result is None else "")


def _is_more_telling(other: Trial, usual: Trial) -> bool:
    """A crash or a result of the wrong shape says only that the other convention is wrong."""
    if other.outcome.result is not None:
        return other.wrong_outputs < usual.wrong_outputs or usual.outcome.result is None
    if other.outcome.sign is Sign.BAD_RESULT and other.plan.operation.shapes.axes.geometry:
        return usual.refused  # but a convolution may have a padding of its own
    return other.outcome.sign in REFUSALS and other.progress[:-1] > usual.progress[:-1]


def settle(session: Session, dialects: Sequence[Dialect], may_need_tiles: bool = True) -> Trial:
    """Find the form of call that works in one format, or else the failure that got furthest."""
    trials, hints = list[Trial](), session.worker.description.hints
    for plan in _forms(session.plan, dialects):
        if plan.usual_order != "row" and not all(trial.refused for trial in trials):
            break  # column-major is the base only for a kernel that refuses row-major
        if any(_would_step_around_a_bug(failed, plan, hints) for failed in trials):
            continue
        if case := plan.first_case:
            trial = _try(session, plan, case)
            if trial.ends_the_search:
                return _in_its_own_arrays(session, trial, dialects)
            trials.append(trial)
    if may_need_tiles and all(trial.refused and not trial.absent for trial in trials):
        for trial in _in_whole_tiles(session, list(trials)):
            if trial.outcome.result is not None or trial.absent or trial.shows_a_bug:
                return trial
            trials += [trial] if trial.refused else []
    return _furthest(trials)


def _would_step_around_a_bug(failed: Trial, plan: Plan, hints: Hints) -> bool:
    """Return whether a plan changes the array library after a failure that no library explains.

    The same method can give other values in another library, as `transpose(0, 1)` does. So wrong
    values count only in a library that the kernel's code names.
    """
    outcome, library = failed.outcome, failed.plan.dialect.arrays
    if library == plan.dialect.arrays or outcome.symptom is None:
        return False
    if outcome.sign is Sign.WRONG_VALUE:
        return library in hints.libraries
    is_a_bug = library == "numpy" and outcome.symptom.blame is Blame.BUG_OR_WRONG_GUESS
    return is_a_bug or (outcome.sign is Sign.STRAY_ACCESS and outcome.result is not None)


def _furthest(trials: Sequence[Trial]) -> Trial:
    """Of equals, the first that is in a library which the kernel went out of its way to import."""
    return max(trials, key=lambda one: (*one.progress, one.refused and _is_a_library_error(one)))


def _is_a_library_error(trial: Trial) -> bool:
    symptom = trial.outcome.symptom
    is_misunderstood = symptom and symptom.ended_by in _MISUNDERSTANDINGS
    return bool(is_misunderstood) and trial.plan.dialect.arrays != "numpy"


def _try(session: Session, plan: Plan, case: Case) -> Trial:
    return Trial(plan, session.under(plan).run(case))


def _in_whole_tiles(session: Session, refused: Sequence[Trial]) -> Iterator[Trial]:
    """A kernel that refuses a tiny shape may still have been called in the right form."""
    for trial in refused:
        for shape in trial.plan.shapes.sweep("tiles"):
            yield _try(session, trial.plan, trial.outcome.case.but(shape=shape))


def _forms(plan: Plan, dialects: Sequence[Dialect]) -> Iterator[Plan]:
    scalar_geometry = (
        plan.declaration.scalar_geometry if plan.operation.shapes.axes.geometry else False
    )
    for order in ("row", "col") if "col" in plan.operation.interface.orders else ("row",):
        for pairs in (True, False) if scalar_geometry is None else (not scalar_geometry,):
            for dialect in dialects:
                yield plan.but(dialect=dialect._replace(pairs=pairs), usual_order=order)


def _in_its_own_arrays(session: Session, trial: Trial, dialects: Sequence[Dialect]) -> Trial:
    """JAX takes NumPy arrays too, by copying them, which would test none of their layouts."""
    theirs = trial.outcome.result_library
    for dialect in dialects:
        if dialect.arrays == theirs != trial.plan.dialect.arrays:
            plan = trial.plan.but(dialect=dialect._replace(pairs=trial.plan.dialect.pairs))
            again = _try(session, plan, trial.outcome.case)
            if again.outcome.passed:
                return again
    return trial


def default_format(session: Session, dialects: Sequence[Dialect]) -> Trial:
    """f32; or the narrower format that it answers in; or the first that it accepts."""
    in_f32 = _trial_in(ALL_FORMATS[0], session, dialects)
    narrower = in_f32.answered_in
    if narrower and not narrower.a.is_integer:
        trial = _trial_in(narrower, session, dialects)
        return in_f32 if trial.refused else trial
    if in_f32.absent or not in_f32.refused:
        return in_f32
    answered, refused = [], [in_f32]
    for formats in _possible(session, ALL_FORMATS[1:]):
        trial = _trial_in(formats, session, dialects)
        if trial.absent:
            return trial
        if trial.right_in_its_format:
            # Only now is it known how to call the kernel, and so what its exception in f32 means.
            plan = trial.plan.but(formats=in_f32.plan.formats)
            again = replace(trial, plan=plan, outcome=session.under(plan).run(trial.outcome.case))
            return trial if again.refuses_the_dtype else again
        if trial.outcome.sign is Sign.WRONG_VALUE and not trial.answered_in:
            answered.append(trial)
        refused += [trial] if trial.refused else []
    # The type of an error says nothing about formats: libraries raise any for those they lack.
    return answered[0] if answered else max(refused, key=lambda trial: trial.progress[:-1])


def accepted_formats(session: Session, dialects: Sequence[Dialect]) -> list[Formats]:
    """For `--gemm-dtype=all`."""
    usual = on_fixed_shapes(default_format, session, dialects)
    plan = usual.plan.but(usual_order=session.plan.usual_order)
    trials = (
        on_fixed_shapes(discover, session.under(plan.but(formats=formats)), [plan.dialect])
        for formats in _possible(session, ALL_FORMATS)
    )
    taken = [trial for trial in trials if not (trial.refuses_the_dtype or trial.answered_in)]
    formats = [trial.plan.formats for trial in taken if _takes_its_output(session, trial)]
    return formats or [usual.plan.formats]


def _takes_its_output(session: Session, trial: Trial) -> bool:
    case = trial.outcome.case.but(output=trial.plan.cases.outputs[-1])
    return not _try(session, trial.plan, case).refuses_the_dtype


def _possible(session: Session, formats: Iterable[Formats]) -> Iterator[Formats]:
    return (one for one in formats if session.plan.declaration.arithmetic(one).takes_its_activation)


def _trial_in(formats: Formats, session: Session, dialects: Sequence[Dialect]) -> Trial:
    return discover(session.under(session.plan.but(formats=formats)), dialects)


def first_trial(session: Session, dialects: Sequence[Dialect]) -> Trial:
    """In the plan's format if that was declared or asked for, and else in the default one."""
    plan = session.plan
    is_named = plan.declaration.dtypes or plan.settings.dtypes
    return on_fixed_shapes(discover if is_named else default_format, session, dialects)
