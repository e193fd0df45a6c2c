"""Sharded Zarr arrays: how they are written, indexed and read.

An array holds the source's unscaled numbers, little-endian, with axes `z y x` and any `t` or `c` in front. Its chunks
are 4×64×64 voxels, in shards of up to 2²⁵ voxels. A chunk's codecs are `bytes`, `blosc` (lz4hc, byte shuffle) and
`crc32c`. A shard's index is at its start and has a `crc32c` too. Every chunk is written, so an absent one is damage.

Each slice of a chunk is one Blosc block, so reading a slice checks the whole chunk but decompresses a quarter of it.
Chunks with a slice that does not compress, and those of format 1, have larger blocks and are decompressed whole.
"""
