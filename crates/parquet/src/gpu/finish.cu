// The copy of all headers and bodies to their places. A block takes a part of a piece.

KERNEL(copy_pieces, TILE, 2048, u64, PieceJob) {
  u32 start = block * PIECE_BYTES;
  copy_together(global(job.to) + start, global(job.from) + start, smaller(job.size - start, PIECE_BYTES), threadIdx.x,
                TILE);
}
