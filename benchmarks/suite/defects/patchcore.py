"""Anomalib's PatchCore on the first draw of good tiles. It runs in Anomalib's environment."""

import json
import sys
import time
from pathlib import Path

import tiles
import torch
from anomalib.models import Patchcore
from PIL import Image
from torchvision.transforms.v2.functional import to_dtype, to_image


@torch.no_grad()
def main(data: Path, coreset: float, out: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    module = Patchcore(coreset_sampling_ratio=coreset)
    model, test = module.model, tiles.read(data, "test")

    def batch_of(tile: tiles.Tile) -> torch.Tensor:
        image = to_dtype(to_image(Image.open(tile.path).convert("RGB")), scale=True)
        return module.pre_processor.transform(image)[None]

    started = time.process_time()
    model.train().feature_extractor.eval()
    for tile in tiles.good_ones(tiles.read(data, "train"), seed=1):
        model(batch_of(tile))
    model.eval().subsample_embedding(module.coreset_sampling_ratio)
    learned = time.process_time()
    answers = [model(batch_of(tile)) for tile in test]
    costs = tiles.costs(started, learned, len(test))
    pairs = zip(test, answers, strict=True)
    maps = {t: answer.anomaly_map[0, 0].numpy() for t, answer in pairs if t.label != tiles.GOOD}
    scores = tiles.score([float(answer.pred_score) for answer in answers], maps, test)
    out.write_text(json.dumps(scores | costs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
