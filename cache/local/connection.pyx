"""`Connection`: how a handle's calls reach the engine, and the drivers of their transactions."""

cimport cython

from spillcache.local.engine.core cimport count_lookup
from spillcache.local.engine.optimistic cimport OptimisticTransaction, begin_optimistically
from spillcache.local.engine.promotion cimport promote_cold_hits
from spillcache.local.engine.transaction cimport (
    Transaction, enclosing, new_read_transaction, new_transaction,
)
from spillcache.tiers.os.machine cimport fetch_add
from spillcache.tiers.ram.region cimport SharedCounter

from spillcache.encodings.errors import Damaged, SpillcacheError, StorageError, Timeout
from spillcache.local.refusals import count_refusal
from spillcache.messages import report_damage
from spillcache.tiers.os.forking import in_child
from spillcache.tiers.retries import Broken, Detached


cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()


cdef enum:
    LOCK_FREE_READ_TRIES = 3
    MAX_RESTARTS = 10000

# The transactions that the user's code is running in, on any thread of this process.
user_transactions = []
in_child(user_transactions.clear)


@cython.final
cdef class Connection:
    """One handle's link to an attachment, which stays open while the connection lives.

    It outlasts engines: after a close, a fork or a rebuild, the next call attaches again.
    """

    def __cinit__(self, attachment, CallContext context not None, named):
        self.attachment = attachment
        self.context = context
        self.named = named

    def with_context(self, CallContext context not None):
        """A connection for calls in another context. It attaches through this one."""
        cdef Connection derived = Connection(self.attachment, context, self.named)
        derived.root = self.root or self
        return derived

    def open(self):
        """Attach as `Cache()` does, which may create the cache. Returns the engine."""
        self.current = attach(self, is_open=True)
        return self.current

    def close(self):
        """Let the attachment close, if no other connection needs it."""
        self.current = None
        self.attachment.release(self, self.context)

    cpdef Engine engine(self):
        """The engine, after attaching again if the last one has ended."""
        cdef Engine engine = self.current
        cdef Connection root = self if self.root is None else self.root
        if not is_usable(engine):
            if engine is not None and not engine.is_private:
                if engine.writer.holds_transaction_lock():
                    raise lost_transaction()
            engine = root.current
            if not is_usable(engine):
                self.context.raise_if_nonblocking()
                engine = attach(root, is_open=False)
            self.current = root.current = engine
        if user_transactions:
            require_same_engine(engine)
        return engine

    cpdef Engine writable_engine(self):
        if self.context.readonly:
            self.context.raise_if_readonly()
        return engine_of(self)

    def call(self, function):
        """`function(engine)`, repeated with a new engine if that one ends during the call."""
        while True:
            engine = self.engine()
            try:
                return function(engine)
            except Detached:
                pass

    def count_lookup(self, bint hit):
        """Count a hit or a miss in the cache's statistics."""
        count_lookup(engine_of(self), hit)

    def attached_engine(self):
        """The engine if it is usable, or else None. This never attaches, and so never waits."""
        cdef Engine engine = (self.root or self).current
        return engine if is_usable(engine) else None

    def in_transaction(self):
        """Whether the running code keeps other writers out."""
        return self.engine().writer.holds_transaction_lock()

    def pending(self):
        """The changes that the running code's transaction has buffered, by key."""
        cdef Transaction transaction = enclosing(self.engine(), writes=False)
        return transaction.pending() if transaction is not None else {}

    def transaction(self):
        """The context manager behind `transact()`."""
        return Block(self)

    def read(self, function, *arguments):
        """Return `function(transaction, *arguments)`, repeated until it sees a consistent state."""
        return self.run_read(call_python, (function, arguments))

    def write(self, function, *arguments):
        """Return `function(transaction, *arguments)`, and commit. It may run more than once."""
        call = function, arguments
        return self.run_transaction(call_python, call, restartable=True, writes=True)

    cdef object run_optimistically(self, Step step, tuple arguments):
        """Try a write without the transaction lock, which is quicker, and then with it.

        The try commits only if the entries that it read are unchanged. It is given up if it reads
        many, or adds or removes a collection's parts, or would write to flash.
        """
        cdef Engine engine = self.writable_engine()
        cdef OptimisticTransaction transaction
        if engine.transaction is None or not engine.writer.holds_transaction_lock():
            transaction = begin_optimistically(engine, self.context)
            try:
                try:
                    result = step(transaction, arguments)
                except SpillcacheError:
                    if transaction.is_current():  # or else it may have come of a torn read
                        raise
                else:
                    if transaction.commit():
                        return result
            except (Broken, Detached):
                pass
            except SpillcacheError as error:
                count_refusal(engine, self.context, error)
                raise
            finally:
                transaction.end()
        return self.run_transaction(step, arguments, restartable=True, writes=True)

    cdef object run_read(self, Step step, tuple arguments):
        """Try a read without locks a few times, and then under the transaction lock."""
        cdef Engine engine = engine_of(self)
        cdef ReadTransaction transaction
        cdef int _attempt
        if engine.transaction is None or enclosing(engine, writes=False) is None:
            for _attempt in range(LOCK_FREE_READ_TRIES):
                transaction = new_read_transaction(engine, self.context)
                try:
                    result = step(transaction, arguments)
                    if transaction.is_current():
                        promote_cold_hits(engine, self.context)
                        return result
                except Broken:
                    pass
                except Detached:
                    engine = self.engine()
        return self.run_transaction(step, arguments, restartable=True, writes=False)

    cdef object run_transaction(self, Step step, tuple arguments, bint restartable, bint writes):
        """The transaction driver: run `step` under the transaction lock, and commit.

        The step runs again, in a new transaction, in three cases:

        - Interrupted. A signal handler or finalizer of this thread wrote meanwhile, so what the
          step read may be out of date. That applies only if it is `restartable`.
        - Broken. A value could not be read whole. Under the lock nobody else can have moved it, so
          it is damaged. The next run starts by removing the key, and so sees a miss.
        - Detached. The engine ended, and nothing was committed. Inside the user's transaction
          that is a StorageError, because the whole block is lost.

        Any other exception discards the changes and reaches the caller.
        """
        cdef Engine engine
        cdef Transaction transaction
        cdef list damaged = []
        cdef int restarts = 0
        cdef bint resumes_gc = False
        while True:
            engine = self.writable_engine() if writes else engine_of(self)
            transaction = new_transaction(engine, self.context, restartable, writes or damaged)
            try:
                transaction.start()
                try:
                    if not restartable:
                        user_transactions.append(transaction)
                    # If every garbage collection runs a finalizer that writes, a long call is
                    # interrupted on every try. So after two, switch the collector off.
                    resumes_gc = restarts > 1 and PyGC_Disable()
                    for key in damaged:
                        transaction.put(key, None)
                    result = step(transaction, arguments)
                    if transaction.commit() if writes else commit_repairs(transaction):
                        return result
                    damaged.clear()
                finally:
                    if resumes_gc:
                        resumes_gc = False
                        PyGC_Enable()
                    end(transaction)
            except Broken as broken:
                engine.storage.files.detach_if_gone()
                if is_attached(engine) and not (transaction.is_interrupted and restartable):
                    note_damage(engine, self.context, broken.args[0])
                    damaged.append(broken.args[0])
            except Detached:
                if transaction.parent is not None:
                    raise lost_transaction() from None
            except SpillcacheError as error:
                if writes:
                    count_refusal(engine, self.context, error)
                raise
            restarts += transaction.is_interrupted and restartable
            if restarts > MAX_RESTARTS:
                raise Timeout(
                    f"a signal handler wrote to the cache during each of {restarts} tries at this "
                    "call; have it run less often, or write less at once"
                )


@cython.final
@cython.no_gc  # or `__del__` could run before a collected generator has left its block
cdef class Block:
    """The context manager behind `transact()`. Compiled, so that Ctrl-C cannot split its steps."""

    cdef Connection connection
    cdef Transaction transaction

    def __cinit__(self, Connection connection not None):
        self.connection = connection

    def __enter__(self):
        if self.transaction is not None:
            raise RuntimeError("call transact() again for each with statement")
        while self.transaction is None:
            engine = self.connection.writable_engine()
            transaction = new_transaction(
                engine, self.connection.context, restartable=False, writes=True
            )
            try:
                transaction.start()
                self.transaction = transaction
                user_transactions.append(transaction)
            except Detached:
                pass
            except Timeout as error:
                count_refusal(engine, self.connection.context, error)
                raise

    def __exit__(self, kind, error, traceback):
        cdef Transaction transaction = self.transaction
        if transaction is None:
            raise RuntimeError("this transaction has not begun; use transact() in a with statement")
        self.transaction = None
        try:
            try:
                if kind is None:
                    transaction.commit()
            finally:
                end(transaction)
        except Detached:
            raise lost_transaction() from None
        except SpillcacheError as refusal:
            count_refusal(transaction.engine, transaction.context, refusal)
            raise

    def __del__(self):
        # Python 3.14 skips `__exit__` if Ctrl-C comes just after `__enter__`. It then drops us.
        cdef Transaction transaction = self.transaction
        if transaction is not None and transaction.engine.transaction is transaction:
            if transaction.engine.writer.holds_transaction_lock():
                self.transaction = None
                end(transaction)


cdef bint is_usable(Engine engine) except -1:
    return is_attached(engine) and (is_trusted(engine) or engine.confirm_copy())


cdef Engine attach(Connection root, bint is_open):
    """A usable engine, even if the first that is opened ends at once."""
    while True:
        try:
            return root.attachment.connect(root, root.context, root.named, is_open=is_open)
        except Detached:
            pass


cdef object call_python(ReadTransaction transaction, tuple call):
    """The step for a Python function and its arguments."""
    return call[0](transaction, *<tuple>call[1])


cdef lost_transaction():
    return StorageError(
        "the cache was closed, forked or rebuilt inside this transaction, which has changed "
        "nothing; run it again"
    )


cdef int require_same_engine(Engine engine) except -1:
    """Raise if the running code is in a transaction on an engine that `engine` has replaced.

    Otherwise a call through another handle would take effect outside that transaction.
    """
    cdef Transaction transaction
    for transaction in user_transactions:
        if transaction.engine is not engine and transaction.engine.writer.closed:
            if transaction.engine.writer.folder.path == engine.writer.folder.path:
                if transaction.engine.writer.holds_transaction_lock():
                    raise lost_transaction()
    return 0


cdef int end(Transaction transaction) except -1:
    if not transaction.restartable and transaction in user_transactions:  # a fork clears them
        user_transactions.remove(transaction)
    return transaction.end()


cdef bint commit_repairs(Transaction transaction) except -1:
    """Commit a read. Its only changes remove damaged keys, so it succeeds even if they fail."""
    if transaction.context.readonly:
        return not transaction.is_interrupted
    try:
        is_committed = transaction.commit()
        transaction.await_sync()
        return is_committed
    except StorageError:
        return True


cdef int note_damage(Engine engine, CallContext context, bytes key) except -1:
    """Log and count a damaged key; or raise Damaged, under `on_damage="raise"`."""
    message = report_damage(key, engine.writer.folder.path, context.raises_damage)
    if context.raises_damage:
        raise Damaged(message)
    fetch_add(&engine.header.counters[<int>SharedCounter.DAMAGED], 1)
    return 0
