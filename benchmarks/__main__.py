import subprocess
import sys

BENCHMARKS = {
    "targets": "whole_process",
    "shapes": "whole_process",
    "lightning": "whole_process",
    "scale": "whole_process",
    "start_up": "whole_process",
    "networks": "networks",
    "real_sweeps": "real_networks",
    "real_runs": "real_networks",
    "features": "each_feature",
    "checkpoints": "each_feature",
    "cluster": "on_cluster",
    "training": "training_alone",
    "cores": "more_cores",
    "pruning": "searching",
    "pruning_time": "searching",
    "search": "searching",
    "gpu": "training_alone",
    "auto": "auto_rate",
    "trend": "rate_choice",
    "quality": "real_tables",
    "table_speed": "table_timing",
    "advice": "following_advice",
    "kills": "kills",
}

for name in sys.argv[1:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"Unknown benchmark {name}. Choose from: {', '.join(BENCHMARKS)}.")
    # A process each: a child's peak memory starts from its parent's.
    code = f"from benchmarks.{BENCHMARKS[name]} import {name}; {name}()"
    subprocess.run([sys.executable, "-c", code], check=True)
