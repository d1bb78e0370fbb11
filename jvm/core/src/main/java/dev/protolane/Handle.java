package dev.protolane;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object, which is freed once: when it is closed and no call uses it, or else when it is unreachable. */
final class Handle {
  private static final Cleaner CLEANER = Cleaner.create();

  private final ReadWriteLock lock = new ReentrantReadWriteLock();
  private final long address;
  private final Cleaner.Cleanable cleanable;
  private boolean isClosed;

  Handle(long address, LongConsumer free) {
    this.address = address;
    cleanable = CLEANER.register(this, () -> free.accept(address));
  }

  <T> T use(LongFunction<T> call) {
    lock.readLock().lock();
    try {
      if (isClosed) {
        throw new IllegalStateException("it has been closed");
      }
      return call.apply(address);
    } finally {
      lock.readLock().unlock();
      Reference.reachabilityFence(this);
    }
  }

  void run(LongConsumer call) {
    use(
        own -> {
          call.accept(own);
          return null;
        });
  }

  void close() {
    lock.writeLock().lock();
    try {
      isClosed = true;
      cleanable.clean();
    } finally {
      lock.writeLock().unlock();
    }
  }
}
