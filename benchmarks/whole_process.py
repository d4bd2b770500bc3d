"""Whole processes, with all of runner's files and plots, against the usual way."""

from dataclasses import dataclass, replace

from loky import cpu_count

from benchmarks.timing import RUNNER, header, listed, process, row, secs, times
from runner.config.overrides import logspace

CORES = cpu_count()
JOBLIB = "hydra/launcher=joblib", f"hydra.launcher.n_jobs={CORES}"
USUAL = ("-m", "benchmarks.usual_way")
LOGISTIC = "data=hours epochs=1000 lr=0.01"
BLOBS = "data=blobs epochs=40000 momentum=0.8"
MULTIVARIATE = "data=multivariate rows=1000 epochs=20 batch_size=10 lr=0.015"
WIDE = f"dataset.weights=[{listed([1] * 100)}]"
WIDE_BLOBS = f"dataset.centers=[[{listed([0.1] * 100)}],[{listed([-0.1] * 100)}]]"


@dataclass(frozen=True)
class Case:
    title: str
    ours: str
    theirs: str
    runs: int = 1
    timed: int = 1  # jobs on which the peer is timed
    swept: tuple[str, str] = ("optimizer.lr", "lr")
    top_rate: float = 0.1
    launcher: tuple[str, ...] = JOBLIB  # the peer's, in a sweep

    def sweep(self, side, count):
        values = range(count) if "seed" in self.swept[0] else logspace(1e-5, self.top_rate, count)
        return ["-m", f"{self.swept[side]}={listed(values)}"] if self.runs > 1 else []

    def peer_seconds(self, program=USUAL):
        """Start-up is paid once; only the cost of further jobs is scaled."""

        def seconds(count):
            repeats = 3 if self.runs == 1 else 1
            arguments = [
                *self.theirs.split(),
                *(self.launcher if self.runs > 1 else ()),
                *self.sweep(1, count),
            ]
            flags = [word for word in arguments if word == "-m"]
            overrides = [word for word in arguments if word != "-m"]
            return process(*program, *flags, *overrides, repeats=repeats).seconds

        if self.timed == self.runs:
            return seconds(self.runs)
        first, more = seconds(CORES), seconds(self.timed)
        return first + (more - first) / (self.timed - CORES) * (self.runs - CORES)


TARGETS = [
    Case("`task=logistic`", "task=logistic", LOGISTIC),
    Case("`task=blobs`", "task=blobs", BLOBS),
    Case("`task=multivariate`, 64 rates", "task=multivariate", MULTIVARIATE, 64, 64),
    Case("`task=blobs`, 64 rates", "task=blobs", BLOBS, 64, 8, top_rate=1),
    Case("`task=logistic`, 1,024 rates", "task=logistic", LOGISTIC, 1024, 64, top_rate=1),
    Case(
        "The same, with the peer on one core",
        "task=logistic",
        LOGISTIC,
        1024,
        64,
        top_rate=1,
        launcher=(),
    ),
]
SHAPES = [
    Case("100 features", f"task=multivariate {WIDE}", f"{MULTIVARIATE} features=100"),
    Case(
        "100 features, 64 rates",
        f"task=multivariate {WIDE}",
        f"{MULTIVARIATE} features=100",
        64,
        16,
        top_rate=0.03,
    ),
    Case(
        "100,000 rows",
        "task=multivariate dataset.rows=100000 train.batch_size=256",
        f"{MULTIVARIATE} rows=100000 batch_size=256",
    ),
    Case(
        "100,000 rows, 100 features, full batch, BCE",
        f"task=blobs {WIDE_BLOBS} dataset.rows_per_class=50000 train.epochs=200",
        f"{BLOBS} rows=100000 features=100 epochs=200",
    ),
    Case(
        "100,000 rows, full batch, BCE, 16 rates",
        "task=blobs dataset.rows_per_class=50000 train.epochs=200",
        f"{BLOBS} rows=100000 epochs=200",
        16,
        16,
    ),
    Case("batch size 1", "task=multivariate train.batch_size=1", f"{MULTIVARIATE} batch_size=1"),
    Case("64 seeds", "task=multivariate", MULTIVARIATE, 64, 16, ("seed", "seed")),
    Case("64 datasets", "task=multivariate", MULTIVARIATE, 64, 16, ("dataset.seed", "data_seed")),
]


def compare(title, cases):
    """A sweep's peer uses every core, through joblib. A single run has nothing to share out."""
    header(title, "Work", "runner", "Memory", "The usual way", "Its runs timed", "Ratio")
    for case in cases:
        ours = process(*RUNNER, *case.ours.split(), *case.sweep(0, case.runs))
        theirs = case.peer_seconds()
        row(
            case.title,
            secs(ours.seconds),
            f"{ours.megabytes:.0f} MB",
            secs(theirs),
            "all" if case.timed == case.runs else f"{case.timed} of {case.runs:,}",
            times(theirs / ours.seconds),
        )


def targets():
    compare("Whole process", TARGETS)


def shapes():
    compare("Other shapes", SHAPES)


def lightning():
    header("Lightning", "Work", "runner", "Lightning", "Its runs timed", "Ratio")
    for case in TARGETS[2:4]:
        ours = process(*RUNNER, *case.ours.split(), *case.sweep(0, case.runs)).seconds
        few = replace(case, timed=2 * CORES)
        theirs = few.peer_seconds(("-m", "benchmarks.lightning_way"))
        row(
            case.title,
            secs(ours),
            secs(theirs),
            f"{few.timed} of {case.runs}",
            times(theirs / ours),
        )


def scale():
    header("Sweep size, with at most 256 open files", "Runs", "Time", "For each run", "Memory")
    limit = ("sh", "-c", 'ulimit -n 256 && exec "$0" "$@"')
    for runs in (1000, 10_000):
        sweep = ("-m", "task=logistic", f"optimizer.lr=logspace(1e-5,1,{runs})")
        cost = process(*RUNNER, *sweep, repeats=1, prefix=limit)
        row(
            f"{runs:,}",
            secs(cost.seconds),
            f"{cost.seconds / runs * 1000:.1f} ms",
            f"{cost.megabytes:.0f} MB",
        )


def start_up():
    header("Start-up", "Command", "Time", "Share of `import torch`")
    torch = process("-c", "import torch", repeats=5).seconds
    for argument, status in (
        ("--help", 0),
        ("optimizer.lr=-1", 2),
        ("optimizer.lrr=1", 2),
        ("loss=bce", 2),
    ):
        seconds = process(*RUNNER, argument, status=status, repeats=5).seconds
        row(f"`{argument}`", secs(seconds), f"{seconds / torch:.0%}")
