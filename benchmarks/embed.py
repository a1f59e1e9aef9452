"""Make real embeddings for the benchmarks: `python -m benchmarks.embed DIR`.

Sentences from the docstrings of installed libraries go through all-MiniLM-L6-v2, and one of its
matrices is saved too. It needs onnx, onnxruntime, tokenizers and huggingface_hub.
"""

import re
import sys
import sysconfig
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES, TOKENS = 20_000, 200_000


def sentences() -> list[str]:
    found = set()
    for library in "sklearn", "scipy", "numpy", "matplotlib", "pandas", "numba":
        for path in Path(sysconfig.get_path("purelib"), library).rglob("*.py"):
            text = " ".join(path.read_text(errors="replace").split())
            found.update(re.findall(r"\b[A-Z][a-z]+(?: [a-z,-]+){5,20}\.", text))
    return np.random.default_rng(0).permutation(sorted(found))[:SENTENCES].tolist()


def main(folder: Path) -> None:
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    model = InferenceSession(path := hf_hub_download(MODEL, "onnx/model.onnx"))
    matrix = next(it for it in onnx.load(path).graph.initializer if it.dims == [384, 1536])
    np.save(folder / "weights.npy", onnx.numpy_helper.to_array(matrix))
    encoded = [encoding.ids for encoding in tokenizer.compile().encode_batch(sentences())]
    states = []
    for length in sorted(set(map(len, encoded))):
        alike = np.array([ids for ids in encoded if len(ids) == length])
        for ids in np.array_split(alike, 1 + len(alike) // 64):
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            states.extend(model.run(None, inputs)[0])
    rng = np.random.default_rng(0)
    means = rng.permutation([state.mean(axis=0) for state in states])
    np.save(folder / "sentences.npy", means / np.linalg.norm(means, axis=1, keepdims=True))
    np.save(folder / "tokens.npy", rng.permutation(np.concatenate(states))[:TOKENS])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
