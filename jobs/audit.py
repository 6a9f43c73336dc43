"""spark-submit jobs/audit.py <the arguments of fairnorm audit>"""

import sys

from fairnorm_spark.cli import main

if __name__ == "__main__":
    main(["audit", *sys.argv[1:]])
