"""The settings that decide which samples every service accepts, and how it reads them."""

from onstream_core.config.settings import Job, Names, Settings, setting


class Limits(Settings):
    """Limits on one sample"""

    max_upload_mb: float = setting(25.0, "Largest request body, in megabytes.", low=0.001)
    # Pillow itself refuses to open anything above 178 megapixels.
    max_megapixels: float = setting(
        100.0, "Largest image, judged from its header.", low=0.001, high=178
    )
    max_decode_mb: float = setting(
        500.0,
        "Memory for decoding images, in each process. An image needing more is refused.",
        low=1,
    )
    bit_depth: int | None = setting(
        None,
        "Bits that the camera uses, such as 12, in 16-bit images that do not state it.",
        low=8,
        high=32,
    )
    max_label_length: int = setting(256, "Most characters in a label or an id.", low=1)
    max_classes: int = setting(10_000, "Most classes.", low=1)
    allowed_labels: Names | None = setting(None, "Refuse every other label.", flag=Job.CHECK_LABELS)
