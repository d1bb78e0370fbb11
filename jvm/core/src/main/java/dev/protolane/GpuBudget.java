package dev.protolane;

import java.util.concurrent.Semaphore;
import java.util.function.Supplier;

/**
 * GPU memory that decoders share. A few calls run at once, each in batches that fit an equal part, and the others wait.
 * Device columns that a call has returned are not counted.
 */
public final class GpuBudget {
  private static final long LEAST_SHARE = 16L << 20;
  private static final int MOST_CALLS = 4;

  private final Semaphore shares;
  private final long shareBytes;

  /** A budget of at least 16 MiB. */
  public GpuBudget(long bytes) {
    if (bytes < LEAST_SHARE) {
      throw new IllegalArgumentException("a GPU budget needs at least " + LEAST_SHARE + " bytes");
    }
    int calls = (int) Math.min(MOST_CALLS, bytes / LEAST_SHARE);
    shares = new Semaphore(calls, true);
    shareBytes = bytes / calls;
  }

  long shareBytes() {
    return shareBytes;
  }

  <T> T withShare(Supplier<T> call) {
    shares.acquireUninterruptibly();
    try {
      return call.get();
    } finally {
      shares.release();
    }
  }
}
