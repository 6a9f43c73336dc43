"""Users' files, streamed into Parquet with pyarrow alone, and scores written back for bob."""

from fairnorm_spark.io.formats.convert import as_parquet, import_table
from fairnorm_spark.io.formats.detect import FORMATS
from fairnorm_spark.io.formats.export import export_bob
from fairnorm_spark.io.formats.headers import GENUINE_WORDS, Kind, dimension_columns, header_key

__all__ = [
    "FORMATS",
    "GENUINE_WORDS",
    "Kind",
    "as_parquet",
    "dimension_columns",
    "export_bob",
    "header_key",
    "import_table",
]
