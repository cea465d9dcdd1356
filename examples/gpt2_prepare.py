#!/usr/bin/env python3
"""Downloads GPT-2 (124M, 550 MB) and tokenizes a text, for the gpt2 example.

Needs: pip install huggingface_hub numpy safetensors "tokenizers<1"
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer

REPOSITORY = "openai-community/gpt2"


def spellings(tokenizer: Tokenizer) -> list[bytes]:
    """Each token's bytes. In the vocabulary, an unprintable byte is a character from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    tokens = (tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size()))
    return [bytes(byte_of[character] for character in token) for token in tokens]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path, help="a UTF-8 file to fine-tune on")
    parser.add_argument("--prompt", help="how the sample begins (default: as the text does)")
    parser.add_argument("--folder", type=Path, default=Path("gpt2"), help="for the results (default: gpt2)")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    if not text.strip():
        parser.error(f"{options.text} is empty")

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hf_hub_download(REPOSITORY, name, local_dir=options.folder)
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokens = tokenizer.encode(text).ids
    prompt = tokenizer.encode(options.prompt or " ".join(text.split()[:6])).ids
    spelled = spellings(tokenizer)
    tensors = {
        "text": np.array(tokens, np.int64),
        "prompt": np.array(prompt, np.int64),
        "spellings": np.frombuffer(b"".join(spelled), np.uint8),
        "starts": np.cumsum([0, *map(len, spelled)], dtype=np.int64),
    }
    save_file(tensors, options.folder / "tokens.safetensors")
    print(f"{options.folder}: the model, and {len(tokens)} tokens of text")


if __name__ == "__main__":
    main()
