"""Anomalib's PatchCore on the good tiles of `inspection.py`'s first draw.

    python benchmarks/patchcore.py TILES MASKS [CORESET]

It needs `pip install anomalib`, best in an environment of its own, and runs on one thread.
CORESET is the share of patches kept. The default is Anomalib's.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Patchcore
from PIL import Image
from torchvision.transforms.v2.functional import to_dtype, to_image

import tiles


@torch.no_grad()
def main(folder: Path, masks: Path, coreset: float = 0.1) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    module = Patchcore(coreset_sampling_ratio=coreset)
    model, test = module.model, tiles.read(folder, "test")

    def batch_of(tile: tiles.Tile) -> torch.Tensor:
        image = to_dtype(to_image(Image.open(tile.path).convert("RGB")), scale=True)
        return module.pre_processor.transform(image)[None]

    started = time.process_time()
    model.train().feature_extractor.eval()
    for tile in tiles.good_ones(tiles.read(folder, "train"), seed=1):
        model(batch_of(tile))
    model.eval().subsample_embedding(module.coreset_sampling_ratio)
    learned = time.process_time()
    answers = [model(batch_of(tile)) for tile in test]
    milliseconds = 1000 * (time.process_time() - learned) / len(test)

    peaks = [
        tiles.peak_is_on_defect(answer.anomaly_map[0, 0].numpy(), tile, masks)
        for answer, tile in zip(answers, test, strict=True)
        if tile.label != tiles.GOOD
    ]
    print(
        f"AUROC {tiles.auroc([float(answer.pred_score) for answer in answers], test):.3f}, "
        f"peak on the defect {np.mean(peaks):.0%}; "
        f"CPU: {learned - started:.0f} s to learn, {milliseconds:.0f} ms an answer"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), *map(float, sys.argv[3:]))
