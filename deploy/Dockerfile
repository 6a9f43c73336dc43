# From the project's root: make dist && docker build -f deploy/Dockerfile -t fairnorm:0.1.0 .
ARG SPARK_IMAGE=spark:4.0.1-python3
FROM ${SPARK_IMAGE}

USER root
# The image has its own Spark, so this is the wheel that does not require pyspark.
COPY dist/databricks/*.whl requirements/dev.txt /tmp/install/
RUN python3 -m pip install --no-cache-dir --constraint /tmp/install/dev.txt /tmp/install/*.whl \
    && rm -r /tmp/install
COPY jobs/audit.py /opt/fairnorm/audit.py
COPY jobs/fit.py jobs/apply.py /opt/fairnorm/

# Spark's user has no home folder for matplotlib's cache.
ENV MPLCONFIGDIR=/tmp/matplotlib OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
USER spark
