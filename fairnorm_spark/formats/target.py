"""The one file that an import or an export writes."""

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location


def new_file(out: str, overwrite: bool, inputs: list[Location]) -> Location:
    target = Location.of(out)
    if target.is_folder():
        raise InputError(f"{target} is a folder. Name a file to write.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another name, or pass --overwrite.")
    if str(target) in map(str, inputs):
        raise InputError(f"{target} is also an input. Choose another name.")
    return target
