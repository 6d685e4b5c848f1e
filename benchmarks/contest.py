"""One case from start to end: check every answer, time the contenders in turn, and set the limit beside them."""

from benchmarks import limits, timing
from benchmarks.cases import Variant
from benchmarks.results import SUBJECT, Comparison
from benchmarks.timing import Contender
from benchmarks.workloads import Workload, agrees


def compare(operation: str, variant: Variant, workload: Workload, others: dict[str, Contender]) -> Comparison:
    """Compare einloom with `others`, which may bring its own entry for einloom. The checked call is the warm-up."""
    contenders = {SUBJECT: Contender(workload.call)} | others
    wrong = wrong_answers(workload, contenders)
    timings = timing.alternate(contenders)
    modes = {name: contender.mode for name, contender in contenders.items() if contender.mode}
    least = limits.least_seconds(workload.flops, workload.bytes, variant.dtype)
    return Comparison(f"{operation} {variant}", variant.case.set, timings, modes, least, wrong)


def wrong_answers(workload: Workload, contenders: dict[str, Contender]) -> tuple[str, ...]:
    reference, dtype = workload.reference(), workload.operands[0].dtype
    results = ((name, contender.result()) for name, contender in contenders.items())
    return tuple(name for name, result in results if result.dtype != dtype or not agrees(result, reference))
