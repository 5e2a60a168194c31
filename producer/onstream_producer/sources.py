"""What `--data` can name."""

from pathlib import Path

from onstream_core.errors import DataError, SettingError
from onstream_producer import parquet
from onstream_producer.datasets import Dataset
from onstream_producer.settings import StreamSettings

DEMO = Path(__file__).parent / "demo"

# On the Hugging Face Hub: the repository, its folder, and the column of labels.
DOWNLOADS = {
    "cifar10": ("uoft-cs/cifar10", "plain_text", "label"),
    "cifar100": ("uoft-cs/cifar100", "cifar100", "fine_label"),
}


def open_data(settings: StreamSettings) -> Dataset:
    """A data set's name wins over a folder of that name, which is written ./NAME."""
    name, labels = settings.data, settings.label_column
    if not name:
        raise SettingError("no data was given: add --data FOLDER, or --data demo")
    if name in DOWNLOADS:
        path, labels = _download(name), labels or DOWNLOADS[name][2]
    else:
        path = DEMO if name == "demo" else Path(name).expanduser()
    if not path.exists():
        raise DataError(
            f"{path} does not exist: give --data a folder of Parquet files, "
            f"or one of demo, {', '.join(DOWNLOADS)}"
        )
    return parquet.read(
        path, labels, settings.bucket_column if settings.stream == "buckets" else None
    )


def _download(name: str) -> Path:
    """Into the Hub's cache. What is there already is used without asking the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, folder, _ = DOWNLOADS[name]
    for split in "train", "test":
        file = f"{folder}/{split}-00000-of-00001.parquet"
        cached = try_to_load_from_cache(repository, file, repo_type="dataset")
        try:
            path = (
                cached
                if isinstance(cached, str)
                else hf_hub_download(repository, file, repo_type="dataset")
            )
        except Exception as error:  # The Hub's client and its HTTP library have many types.
            raise DataError(
                f"cannot download {name} ({type(error).__name__}): check the network and the disk, "
                f"or fetch the Parquet files of {repository} elsewhere and give --data ./FOLDER"
            ) from error
    return Path(path).parent
