/* The compiled inner loop: reference.py's two functions, and the `__enter__` of switch.py's lock for MT19937.

   It keeps no state of its own. It reads and writes the slots of the same Python objects as the reference does, and
   hands every case but the common one back to Python. So the two can take turns within one batch.

   All of it runs under the GIL, but for the copy of a large array. It uses the stable ABI from Python 3.11 on. */

#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define TWISTER_BYTES (624 * 4)
#define MOST_FIELDS 16
#define LARGE_ROW (1 << 16)   /* bytes from which a copy is made without the GIL */
#define LARGE_BATCH (1 << 22) /* bytes from which a batch would only push all else out of the cache */

#define SLOT(object, offset) (*(PyObject **)((char *)(object) + (offset)))

/* Where the classes keep their slots, and what set_up() and lock_class() were given. */
static struct { Py_ssize_t prefix, index, stage, streams, used; } of_scope;
static struct { Py_ssize_t draws, keys; } of_stage;
static struct { Py_ssize_t function, prefix, stage, scope; } of_step;
static struct { Py_ssize_t label, normal, owner, store, words; } of_switch;
static PyTypeObject *scope_type, *stage_type, *step_type, *twister_type, *array_type;
static PyObject *current_get, *current_set, *digest, *index_header, *acquire, *dtype_name, *interface_name;

static int find_slot(PyTypeObject *type, const char *name, Py_ssize_t *offset) {
    for (PyMemberDef *member = PyType_GetSlot(type, Py_tp_members); member && member->name; member++) {
        if (!strcmp(member->name, name) && member->type == T_OBJECT_EX) {
            *offset = member->offset;
            return 0;
        }
    }
    PyErr_Format(PyExc_ImportError, "%R has no slot %s. Install reprodata again.", type, name);
    return -1;
}
#define FIND(type, table, name) find_slot(type, #name, &table.name)

/* Takes over the reference to `value`. */
static void set_slot(PyObject *object, Py_ssize_t offset, PyObject *value) {
    PyObject *old = SLOT(object, offset);
    SLOT(object, offset) = value;
    Py_XDECREF(old);
}

static PyObject *call(PyObject *function, PyObject *argument) {
    return PyObject_CallFunctionObjArgs(function, argument, NULL);
}

/* For a call whose result is of no use. Returns -1 if it raised. */
static int discard(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The start of a stream. */

/* scope.keyed(scope.path() + label, label) */
static PyObject *path_of(PyObject *scope, PyObject *label) {
    PyObject *prefix = SLOT(scope, of_scope.prefix), *stage = SLOT(scope, of_scope.stage);
    long long index = PyLong_AsLongLong(SLOT(scope, of_scope.index));
    long long draws = PyLong_AsLongLong(SLOT(stage, of_stage.draws));
    PyObject *count = PyErr_Occurred() ? NULL : PyLong_FromLongLong(draws + 1);
    if (!count) return NULL;
    set_slot(stage, of_stage.draws, count);

    Py_ssize_t head = PyBytes_Size(prefix), header = PyBytes_Size(index_header), tail = PyBytes_Size(label);
    PyObject *path = PyBytes_FromStringAndSize(NULL, head + header + 8 + tail);
    if (!path) return NULL;
    char *text = PyBytes_AsString(path);
    memcpy(text, PyBytes_AsString(prefix), head);
    memcpy(text + head, PyBytes_AsString(index_header), header);
    memcpy(text + head + header, &index, 8);
    memcpy(text + head + header + 8, PyBytes_AsString(label), tail);
    if (SLOT(stage, of_stage.keys) == Py_None) return path;
    return PyObject_CallMethod(scope, "keyed", "NO", path, label);
}

/* The four words from which SFC64 fills the twister. */
static int seed_of(PyObject *path, uint64_t seed[4]) {
    PyObject *first = call(digest, path), *second = first ? call(digest, first) : NULL;
    if (second) {
        memcpy(seed, PyBytes_AsString(first), 16);
        memcpy(seed + 2, PyBytes_AsString(second), 16);
    }
    Py_XDECREF(first);
    return discard(second);
}

static void fill_twister(char *words, const uint64_t seed[4]) {
    uint64_t a = seed[0], b = seed[1], c = seed[2], counter = seed[3];
#pragma GCC unroll 8
    for (int at = 0; at < TWISTER_BYTES; at += 8) {
        uint64_t out = a + b + counter++;
        a = b ^ (b >> 11);
        b = c + (c << 3);
        c = ((c << 24) | (c >> 40)) + out;
        memcpy(words + at, &out, 8);
    }
    memset(words + TWISTER_BYTES, 0, sizeof(int));
}

/* Whether this is a sample's first draw, from a generator that every scope has. Any slot may have been deleted. */
static int is_first_draw(PyObject *lock, PyObject *scope) {
    if (Py_TYPE(scope) != scope_type) return 0;
    PyObject *label = SLOT(lock, of_switch.label), *store = SLOT(lock, of_switch.store);
    PyObject *prefix = SLOT(scope, of_scope.prefix), *index = SLOT(scope, of_scope.index);
    PyObject *stage = SLOT(scope, of_scope.stage), *streams = SLOT(scope, of_scope.streams);
    if (!(label && store && prefix && index && stage && streams)) return 0;
    if (!SLOT(lock, of_switch.words) || !SLOT(lock, of_switch.normal)) return 0;
    return PyBytes_CheckExact(label) && PyDict_CheckExact(store) && PyBytes_CheckExact(prefix) &&
           PyLong_CheckExact(index) && Py_TYPE(stage) == stage_type && SLOT(stage, of_stage.draws) &&
           PyDict_CheckExact(streams) && streams != store && !PyDict_GetItem(streams, lock);
}

/* Switch.follow for that case. All that can fail comes first, so that no state is ever half written. */
static int start_stream(PyObject *lock, PyObject *scope) {
    uint64_t seed[4];
    Py_buffer words, normal;
    set_slot(scope, of_scope.used, Py_NewRef(Py_True));
    PyObject *path = path_of(scope, SLOT(lock, of_switch.label));
    int status = path ? seed_of(path, seed) : -1;
    Py_XDECREF(path);
    if (status || PyObject_GetBuffer(SLOT(lock, of_switch.words), &words, PyBUF_WRITABLE)) return -1;
    if (PyObject_GetBuffer(SLOT(lock, of_switch.normal), &normal, PyBUF_WRITABLE)) {
        PyBuffer_Release(&words);
        return -1;
    }
    PyObject *bits = PyBytes_FromStringAndSize(words.buf, words.len);
    PyObject *spare = bits ? PyBytes_FromStringAndSize(normal.buf, normal.len) : NULL;
    PyObject *saved = spare ? PyTuple_Pack(2, bits, spare) : NULL;
    status = saved ? PyDict_SetItem(SLOT(lock, of_switch.store), lock, saved) : -1;
    if (!status && words.len != TWISTER_BYTES + (Py_ssize_t)sizeof(int)) {
        PyErr_SetString(PyExc_RuntimeError, "MT19937 has another size than reprodata knows.");
        status = -1;
    }
    if (!status) {
        fill_twister(words.buf, seed);
        memset(normal.buf, 0, normal.len);
        /* Letting go of the last scope may run any code, so both slots are set before that. */
        PyObject *store = SLOT(lock, of_switch.store);
        SLOT(lock, of_switch.store) = Py_NewRef(SLOT(scope, of_scope.streams));
        set_slot(lock, of_switch.owner, Py_NewRef(scope));
        Py_DECREF(store);
    }
    Py_XDECREF(bits);
    Py_XDECREF(spare);
    Py_XDECREF(saved);
    PyBuffer_Release(&words);
    PyBuffer_Release(&normal);
    return status;
}

static PyObject *enter(PyObject *lock, PyObject *unused) {
    if (!PyObject_TypeCheck(lock, twister_type)) return PyErr_Format(PyExc_TypeError, "%R is no Switch.", lock);
    if (discard(call(acquire, lock))) return NULL;
    PyObject *scope = PyObject_CallNoArgs(current_get);
    int status = scope ? 0 : -1;
    if (scope && scope != SLOT(lock, of_switch.owner)) {
        status = is_first_draw(lock, scope) ? start_stream(lock, scope)
                                            : discard(PyObject_CallMethod(lock, "follow", "(O)", scope));
    }
    Py_XDECREF(scope);
    if (!status) Py_RETURN_NONE;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    discard(PyObject_CallMethod(lock, "give_up", NULL));
    PyErr_Restore(type, error, traceback);
    return NULL;
}

/* The copy into the batch. */

/* What Sink.targets() gave, with the memory of each array. */
typedef struct {
    PyObject *described, *container;
    Py_ssize_t count;
    struct { PyObject *key, *kind, *dtype, *out; Py_buffer rows; } fields[MOST_FIELDS];
} Targets;

static void release_targets(Targets *targets) {
    for (Py_ssize_t at = 0; at < targets->count; at++) {
        if (targets->fields[at].kind == (PyObject *)array_type) PyBuffer_Release(&targets->fields[at].rows);
    }
    targets->count = 0;
    Py_CLEAR(targets->described);
}

/* Leaves `count` at 0 where each sample needs a `put`. */
static int read_targets(Targets *targets, PyObject *sink) {
    PyObject *fields;
    if (!(targets->described = PyObject_CallMethod(sink, "targets", NULL))) return -1;
    if (targets->described == Py_None) return 0;
    if (!PyArg_ParseTuple(targets->described, "OO!", &targets->container, &PyTuple_Type, &fields)) return -1;
    Py_ssize_t count = PyTuple_Size(fields);
    for (Py_ssize_t at = 0; at < count && count <= MOST_FIELDS; targets->count = ++at) {
        PyObject **key = &targets->fields[at].key, **kind = &targets->fields[at].kind;
        PyObject **dtype = &targets->fields[at].dtype, **out = &targets->fields[at].out;
        if (!PyArg_ParseTuple(PyTuple_GetItem(fields, at), "OOOO", key, kind, dtype, out)) return -1;
        if (*kind == (PyObject *)array_type &&
            PyObject_GetBuffer(*out, &targets->fields[at].rows, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS)) {
            return -1;
        }
    }
    return 0;
}

static void copy_large(char *to, const char *from, Py_ssize_t size, int is_streamed) {
#ifdef __SSE2__
    if (is_streamed && !((uintptr_t)to & 15)) {
        /* These stores do not first read the memory that they replace, which halves the traffic. */
        for (; size >= 16; size -= 16, to += 16, from += 16) {
            _mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
        }
        _mm_sfence();
    }
#endif
    memcpy(to, from, size);
}

/* numpy's documented array interface. It costs a third of what the buffer protocol does. */
typedef struct {
    int two, ndim;
    char kind;
    int item_size, flags;
    Py_intptr_t *shape, *strides;
    void *data;
} ArrayInterface;
#define IS_C_CONTIGUOUS 1

/* Returns 1 if `array` has the dtype and the shape of a row, and has been copied. */
static int copy_row(PyObject *array, PyObject *dtype, Py_buffer *rows, Py_ssize_t row) {
    PyObject *own = PyObject_GetAttr(array, dtype_name);
    PyObject *capsule = own == dtype ? PyObject_GetAttr(array, interface_name) : NULL;
    ArrayInterface *given = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    int fits = given && given->two == 2 && given->flags & IS_C_CONTIGUOUS && given->item_size == rows->itemsize &&
               given->ndim + 1 == rows->ndim && row < rows->shape[0];
    for (int axis = 0; fits && axis < given->ndim; axis++) fits = given->shape[axis] == rows->shape[axis + 1];
    Py_ssize_t size = fits ? rows->len / rows->shape[0] : 0;
    if (size >= LARGE_ROW) {
        Py_BEGIN_ALLOW_THREADS
        copy_large((char *)rows->buf + row * size, given->data, size, rows->len >= LARGE_BATCH);
        Py_END_ALLOW_THREADS
    } else if (size) {
        memcpy((char *)rows->buf + row * size, given->data, size);
    }
    Py_XDECREF(own);
    Py_XDECREF(capsule);
    return fits;
}

/* Returns 1 if the sample fits the targets and is in the batch, 0 if it needs a `put`, and -1 on an error. */
static int place(Targets *targets, PyObject *sample, Py_ssize_t row) {
    PyObject *values[MOST_FIELDS], *container = targets->container;
    int is_bare = container == Py_None, is_dict = container == (PyObject *)&PyDict_Type, fits = 1;
    if (!is_bare && ((PyObject *)Py_TYPE(sample) != container || PyObject_Size(sample) != targets->count)) return 0;
    Py_ssize_t held = 0;
    for (; fits && held < targets->count; held++) {
        PyObject *value = is_bare                      ? sample
                          : is_dict                    ? PyDict_GetItem(sample, targets->fields[held].key)
                          : PyTuple_CheckExact(sample) ? PyTuple_GetItem(sample, held)
                                                       : PyList_GetItem(sample, held);
        values[held] = Py_XNewRef(value);
        fits = value && (PyObject *)Py_TYPE(value) == targets->fields[held].kind;
        if (fits && Py_TYPE(value) == array_type) {
            fits = copy_row(value, targets->fields[held].dtype, &targets->fields[held].rows, row);
        }
    }
    PyErr_Clear();
    /* A row can be written again by `put`, and an item that was appended cannot. So these come last. */
    for (Py_ssize_t at = 0; at < held; at++) {
        if (fits > 0 && Py_TYPE(values[at]) != array_type && PyList_Append(targets->fields[at].out, values[at])) {
            fits = -1;
        }
        Py_XDECREF(values[at]);
    }
    return fits;
}

/* The loop. */

static int open_scope(PyObject *step, PyObject *index) {
    PyObject *scope = SLOT(step, of_step.scope);
    if (scope && Py_TYPE(scope) == scope_type && SLOT(scope, of_scope.used) == Py_False) {
        set_slot(scope, of_scope.index, Py_NewRef(index));
    } else {
        PyObject *streams = PyDict_New();
        if (!streams || !(scope = PyType_GenericAlloc(scope_type, 0))) {
            Py_XDECREF(streams);
            return -1;
        }
        SLOT(scope, of_scope.prefix) = Py_XNewRef(SLOT(step, of_step.prefix));
        SLOT(scope, of_scope.index) = Py_NewRef(index);
        SLOT(scope, of_scope.stage) = Py_XNewRef(SLOT(step, of_step.stage));
        SLOT(scope, of_scope.streams) = streams;
        SLOT(scope, of_scope.used) = Py_NewRef(Py_False);
        set_slot(step, of_step.scope, scope);
    }
    return discard(call(current_set, scope));
}

/* raise step.failure(index, name, error) from error */
static void fail(PyObject *step, PyObject *index, PyObject *name) {
    PyObject *type, *error, *traceback;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    PyObject *failure = PyObject_CallMethod(step, "failure", "OOO", index, name, error);
    if (failure) {
        PyException_SetCause(failure, Py_NewRef(error));
        PyErr_SetObject((PyObject *)Py_TYPE(failure), failure);
    }
    Py_XDECREF(failure);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
}

static PyObject *make_sample(PyObject *steps, PyObject *index, PyObject *name) {
    PyObject *value = Py_NewRef(name);
    for (Py_ssize_t at = 0; value && at < PyTuple_Size(steps); at++) {
        PyObject *step = PyTuple_GetItem(steps, at), *before = value;
        if (Py_TYPE(step) != step_type || !SLOT(step, of_step.function)) {
            value = PyErr_Format(PyExc_TypeError, "%R is no StageCall.", step);
        } else if (open_scope(step, index)) {
            value = NULL;
        } else if (!(value = call(SLOT(step, of_step.function), before))) {
            fail(step, index, name);
        }
        Py_DECREF(before);
    }
    return value;
}

static PyObject *fill(PyObject *module, PyObject *args) {
    PyObject *steps, *indices, *names, *sink;
    if (!PyArg_ParseTuple(args, "O!OOO", &PyTuple_Type, &steps, &indices, &names, &sink)) return NULL;
    if (!step_type) return PyErr_Format(PyExc_RuntimeError, "Call set_up() first.");
    indices = PySequence_Tuple(indices);
    names = indices ? PySequence_Tuple(names) : NULL;
    Targets targets = {0};
    int status = names ? 0 : -1, puts = 0;
    for (Py_ssize_t row = 0; !status && row < PyTuple_Size(indices); row++) {
        PyObject *name = PyTuple_GetItem(names, row);
        PyObject *sample = name ? make_sample(steps, PyTuple_GetItem(indices, row), name) : NULL;
        int placed = !sample ? -1 : targets.count ? place(&targets, sample, row) : 0;
        if (!placed) {
            /* `put` may move a field to a wider array. After a few, these samples are not of the kind that fits. */
            release_targets(&targets);
            placed = discard(PyObject_CallMethod(sink, "put", "nO", row, sample));
            if (!placed && ++puts <= 3) placed = read_targets(&targets, sink);
        }
        Py_XDECREF(sample);
        status = placed < 0 ? -1 : PyErr_CheckSignals();
    }
    release_targets(&targets);
    Py_XDECREF(indices);
    Py_XDECREF(names);
    if (status) return NULL;
    Py_RETURN_NONE;
}

/* The search for generators in a million records. */

typedef struct {
    PyObject *plain, *opaque, *parent_type;
    int budget;
} Look;

/* Returns 0 if all that `thing` leads to is of the plain or the opaque classes, and is seen within the budget. */
static int visit(PyObject *thing, void *argument) {
    Look *look = argument;
    if (thing == look->parent_type || !PyObject_GC_IsTracked(thing)) return 0;
    PyObject *type = (PyObject *)Py_TYPE(thing), *outer = look->parent_type;
    /* A metaclass could run any code to hash its class. */
    if (--look->budget < 0 || PyType_GetSlot(Py_TYPE(type), Py_tp_hash) != PyType_GetSlot(&PyType_Type, Py_tp_hash)) {
        return 1;
    }
    if (PySet_Contains(look->plain, type) != 1) return PySet_Contains(look->opaque, type) != 1;
    traverseproc traverse = (traverseproc)PyType_GetSlot(Py_TYPE(thing), Py_tp_traverse);
    if (!traverse || (PyList_Check(thing) && PyList_Size(thing) > 1024) ||
        (PyDict_Check(thing) && PyDict_Size(thing) > 1024) || (PyTuple_Check(thing) && PyTuple_Size(thing) > 1024) ||
        (PyAnySet_Check(thing) && PySet_Size(thing) > 1024)) {
        return 1;
    }
    look->parent_type = type;
    int found = traverse(thing, visit, look);
    look->parent_type = outer;
    return found;
}

static PyObject *without_records(PyObject *module, PyObject *args) {
    PyObject *things, *rest;
    Look look = {0};
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyList_Type, &things, &PySet_Type, &look.plain, &PySet_Type, &look.opaque) ||
        !(rest = PyList_New(0))) {
        return NULL;
    }
    for (Py_ssize_t at = 0; rest && at < PyList_Size(things); at++) {
        look.budget = 32;
        if (visit(PyList_GetItem(things, at), &look) && PyList_Append(rest, PyList_GetItem(things, at))) Py_CLEAR(rest);
    }
    return rest;
}

/* The module. What it is given is kept for as long as the process lasts. */

static PyObject *set_up(PyObject *module, PyObject *args) {
    PyTypeObject *step;
    if (!PyArg_ParseTuple(args, "O!O!O!OOOO!S", &PyType_Type, &scope_type, &PyType_Type, &stage_type, &PyType_Type,
                          &step, &current_get, &current_set, &digest, &PyType_Type, &array_type, &index_header) ||
        FIND(scope_type, of_scope, prefix) || FIND(scope_type, of_scope, index) ||
        FIND(scope_type, of_scope, stage) || FIND(scope_type, of_scope, streams) ||
        FIND(scope_type, of_scope, used) || FIND(stage_type, of_stage, draws) || FIND(stage_type, of_stage, keys) ||
        FIND(step, of_step, function) || FIND(step, of_step, prefix) || FIND(step, of_step, stage) ||
        FIND(step, of_step, scope) || !(dtype_name = PyUnicode_InternFromString("dtype")) ||
        !(interface_name = PyUnicode_InternFromString("__array_struct__"))) {
        return NULL;
    }
    Py_INCREF(args);
    step_type = step;
    Py_RETURN_NONE;
}

static PyObject *lock_class(PyObject *module, PyObject *args) {
    static PyMethodDef methods[] = {{"__enter__", enter, METH_NOARGS, NULL}, {NULL}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0, NULL}};
    static PyType_Spec spec = {"reprodata.CompiledLock", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    PyTypeObject *base;
    if (!PyArg_ParseTuple(args, "O!O!O", &PyType_Type, &base, &PyType_Type, &twister_type, &acquire) ||
        FIND(base, of_switch, label) || FIND(base, of_switch, normal) || FIND(base, of_switch, owner) ||
        FIND(base, of_switch, store) || FIND(twister_type, of_switch, words)) {
        return NULL;
    }
    Py_INCREF(args);
    return PyType_FromSpec(&spec);
}

PyMODINIT_FUNC PyInit_native(void) {
    static PyMethodDef methods[] = {
        {"set_up", set_up, METH_VARARGS, "Take the classes and functions that the loop works with."},
        {"lock_class", lock_class, METH_VARARGS, "Return a mixin whose __enter__ is that of MT19937's Switch."},
        {"fill", fill, METH_VARARGS, "See reference.fill."},
        {"without_records", without_records, METH_VARARGS, "See reference.without_records."},
        {NULL},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};
    const uint16_t one = 1;
    if (!*(const char *)&one) return PyErr_Format(PyExc_ImportError, "The streams are written for little-endian.");
    return PyModule_Create(&definition);
}
