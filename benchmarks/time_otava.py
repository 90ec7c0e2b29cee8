"""Print the processor seconds that Apache Otava takes on the JSON list of series on stdin."""

import json
import sys
import time

from otava.analysis import compute_change_points

if __name__ == "__main__":
    series = json.load(sys.stdin)
    started = time.process_time()
    for values in series:
        compute_change_points(values)
    print(time.process_time() - started)
