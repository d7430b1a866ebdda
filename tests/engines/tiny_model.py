"""Saves a model with random weights and two cache groups: tiny_model.py KIND WINDOW FOLDER.

The weights are large, so that the answers depend on every part of the cache.
"""

import sys

import torch
import transformers

kind, window, folder = sys.argv[1:]
sizes = {"vocab_size": 50257, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 4,
         "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024,
         "initializer_range": 0.2}
if kind == "window":
    config = transformers.Exaone4Config(**sizes, sliding_window=int(window),
                                        layer_types=["sliding_attention", "full_attention"] * 2)
else:
    config = transformers.Lfm2Config(**sizes, conv_dim=128, block_dim=128, block_ff_dim=128,
                                     layer_types=["conv", "full_attention"] * 2)
torch.manual_seed(17)
transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(folder)
