import importlib
import sys

# Each is imported only when it runs, so that one needs only its own peers.
BENCHMARKS = {
    "targets": "whole_process",
    "shapes": "whole_process",
    "launchers": "whole_process",
    "scale": "whole_process",
    "start_up": "whole_process",
    "features": "each_feature",
    "tables": "each_feature",
    "checkpoints": "each_feature",
    "cluster": "on_cluster",
    "training": "training_alone",
    "auto": "auto_rate",
    "kills": "kills",
}

for name in sys.argv[1:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"Unknown benchmark {name}. Choose from: {', '.join(BENCHMARKS)}.")
    getattr(importlib.import_module(f"benchmarks.{BENCHMARKS[name]}"), name)()
