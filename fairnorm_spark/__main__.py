from fairnorm_spark.cli import main

main()
