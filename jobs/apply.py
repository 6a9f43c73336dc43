"""spark-submit jobs/apply.py <the arguments of fairnorm apply>"""

import sys

from fairnorm_spark.cli import main

if __name__ == "__main__":
    main(["apply", *sys.argv[1:]])
