"""Decoding a language model a token at a time, beside llama.cpp."""
