# The C types of prefix_cache.py, for where it is compiled. Nodes stay Python's integers, since they are keys.

cdef class PrefixCache:
    cdef object _parent, _end, _idle
    cdef dict _users
    cdef double _weight, _newest_own, _idle_room, _overwritten
    cdef long long _last_key
    cdef bint _evicted

    cdef long long found_tokens(self, node)
    cdef acquire(self, node)
    cdef double release(self, node, double room, double computed_tokens=*)
    cdef keep(self, node, double room)
    cdef shrink(self, double room)
    cdef _strike_out(self)


cdef class LaneCache(PrefixCache):
    cdef object _prompt, _prompt_node, _answer_node
    cdef long long _page
    cdef PrefixCache _host
    cdef double _host_room

    cpdef double shared_room(self, Py_ssize_t request)
    cpdef tuple find(self, Py_ssize_t request, long long position, double free)
    cpdef start(self, Py_ssize_t request)
    cpdef double take_over(self, Py_ssize_t request, double free)
    cpdef double preempt(self, Py_ssize_t request, double room, double computed_tokens, double free)
    cpdef double finish(self, Py_ssize_t request, double room, double free)
