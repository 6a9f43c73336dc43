"""spark-submit jobs/fit.py <the arguments of fairnorm fit>"""

import sys

from fairnorm_spark.cli import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
