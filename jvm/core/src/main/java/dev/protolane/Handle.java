package dev.protolane;

import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object, which is freed once: when it is closed and no call uses it, or else when it is unreachable. */
final class Handle {
  private final ReadWriteLock lock = new ReentrantReadWriteLock();
  private final long address;
  private final Cleanup cleanup;
  private boolean isClosed;

  Handle(long address, LongConsumer free) {
    this.address = address;
    cleanup = new Cleanup(this, () -> free.accept(address));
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
      synchronized (this) {
        // This keeps the handle reachable until the call has ended.
      }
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
      cleanup.run();
    } finally {
      lock.writeLock().unlock();
    }
  }

  /** What {@code java.lang.ref.Cleaner} does, which Java 8 lacks. */
  private static final class Cleanup extends PhantomReference<Handle> {
    private static final ReferenceQueue<Handle> UNREACHABLE = new ReferenceQueue<>();
    private static final Set<Cleanup> PENDING = ConcurrentHashMap.newKeySet();

    static {
      Thread thread = new Thread(Cleanup::runForever, "protolane-cleanup");
      thread.setDaemon(true);
      thread.setContextClassLoader(null);
      thread.start();
    }

    private final Runnable free;

    Cleanup(Handle handle, Runnable free) {
      super(handle, UNREACHABLE);
      this.free = free;
      PENDING.add(this);
    }

    void run() {
      if (PENDING.remove(this)) {
        free.run();
      }
    }

    private static void runForever() {
      while (true) {
        try {
          ((Cleanup) UNREACHABLE.remove()).run();
        } catch (InterruptedException | RuntimeException ignored) {
          // There is no caller to tell, and other handles still need this thread.
        }
      }
    }
  }
}
