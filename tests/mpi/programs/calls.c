/* Each point-to-point call of MPI, on each protocol. The cases need an even number of ranks. */
#include "check.h"

/* One for each protocol on some lane. */
static const size_t lengths[] = {0, 8, 3000, 12000, 40 * KIB, 300000, 2 * MIB + 8, 5 * MIB};
enum { LONGEST = 5 * MIB };

static int count_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

static void check_received(const uint8_t *bytes, size_t size, uint64_t seed, const MPI_Status *status, int tag) {
    CHECK(status->MPI_SOURCE == partner() && status->MPI_TAG == tag, "from %d with tag %d", status->MPI_SOURCE, status->MPI_TAG);
    CHECK((size_t)count_of(status) == size, "%d bytes arrived, not %zu", count_of(status), size);
    CHECK(holds(bytes, size, seed), "wrong data in %zu bytes", size);
}

enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };

/* Every mode, blocking, non-blocking and persistent. A buffered send ends before its receive is posted. */
CASE(modes) {
    __typeof__(MPI_Send) *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    __typeof__(MPI_Isend) *started[][MODES] = {{MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend},
                                               {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init}};
    int room = 3 * (LONGEST + MPI_BSEND_OVERHEAD);
    uint8_t *bytes = allocate(LONGEST), *attached = allocate(room);
    MPI_Buffer_attach(attached, room);
    for (int i = 0; i < COUNT(lengths) * MODES * 3; i++) {
        size_t size = lengths[i / (MODES * 3)];
        int mode = i % MODES, form = i / MODES % 3;
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status;
        if (!leads()) MPI_Recv_init(bytes, LONGEST, MPI_BYTE, partner(), i, WORLD, &request);
        else if (form == 2) started[1][mode](bytes, size, MPI_BYTE, partner(), i, WORLD, &request);
        for (int again = 0; again < 2; again++) {
            if (leads()) fill(bytes, size, seed_of(i, again));
            else if (mode != BUFFERED) MPI_Start(&request);
            if (mode == READY) MPI_Barrier(WORLD);
            if (leads()) {
                if (form == 0) blocking[mode](bytes, size, MPI_BYTE, partner(), i, WORLD);
                else if (form == 1) started[0][mode](bytes, size, MPI_BYTE, partner(), i, WORLD, &request);
                else MPI_Startall(1, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
                memset(bytes, WIPED, size);
            }
            if (mode == BUFFERED) MPI_Barrier(WORLD);
            if (leads()) continue;
            if (mode == BUFFERED) MPI_Start(&request);
            MPI_Wait(&request, &status);
            check_received(bytes, size, seed_of(i, again), &status, i);
        }
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    }
    MPI_Buffer_detach(&attached, &room);
    free(bytes), free(attached);
}

CASE(no_buffer) {
    MPI_Comm comm;
    int class, word = 0;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Bsend(&word, 1, MPI_INT, partner(), 0, comm), &class);
    CHECK(class == MPI_ERR_BUFFER, "class %d", class);
    MPI_Comm_free(&comm);
}

/* Neither a probe nor time ends a synchronous send. */
CASE(awaits_match) {
    uint8_t *bytes = allocate(LONGEST);
    for (int i = 0, has_ended = 0; i < COUNT(lengths); i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (leads()) MPI_Issend(bytes, lengths[i], MPI_BYTE, partner(), 0, WORLD, &request);
        else MPI_Probe(partner(), 0, WORLD, MPI_STATUS_IGNORE);
        for (int round = 0; round < 20; round++) {
            if (leads()) MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
            CHECK(!has_ended, "%zu bytes were sent before their receive", lengths[i]);
            MPI_Barrier(WORLD);
        }
        if (!leads()) MPI_Recv(bytes, LONGEST, MPI_BYTE, partner(), 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    free(bytes);
}

/* Messages of all lengths are found, taken by matched probes, and received in the opposite order. */
CASE(probes) {
    enum { ALL = COUNT(lengths) };
    uint8_t *bytes[ALL];
    MPI_Request requests[ALL];
    MPI_Message messages[ALL];
    MPI_Status status;
    int is_there;
    for (int i = 0; i < ALL; i++) {
        bytes[i] = allocate(lengths[i]), requests[i] = MPI_REQUEST_NULL;
        if (leads()) {
            fill(bytes[i], lengths[i], i);
            MPI_Isend(bytes[i], lengths[i], MPI_BYTE, partner(), i, WORLD, &requests[i]);
            continue;
        }
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == i && (size_t)count_of(&status) == lengths[i], "the probe for message %d", i);
        if (i % 2) MPI_Mprobe(partner(), MPI_ANY_TAG, WORLD, &messages[i], &status);
        else MPI_Improbe(MPI_ANY_SOURCE, i, WORLD, &is_there, &messages[i], &status);
        CHECK(messages[i] != MPI_MESSAGE_NULL && status.MPI_TAG == i, "the matched probe for message %d", i);
        MPI_Iprobe(partner(), i, WORLD, &is_there, &status);
        CHECK(!is_there, "message %d is still there", i);
    }
    for (int i = ALL; !leads() && i--;) {
        if (i / 2 % 2) MPI_Mrecv(bytes[i], lengths[i], MPI_BYTE, &messages[i], &status);
        else MPI_Imrecv(bytes[i], lengths[i], MPI_BYTE, &messages[i], &requests[i]), MPI_Wait(&requests[i], &status);
        CHECK(messages[i] == MPI_MESSAGE_NULL, "the handle of message %d", i);
        check_received(bytes[i], lengths[i], i, &status, i);
    }
    MPI_Waitall(ALL, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < ALL; i++) free(bytes[i]);
}

/* Every other receive is cancelled, and the messages go to the rest. One that has matched is not cancelled. */
CASE(cancel) {
    enum { POSTED = 40 };
    int words[POSTED], is_cancelled;
    MPI_Request requests[POSTED];
    MPI_Status status;
    for (int i = 0; i < POSTED; i++) {
        words[i] = -1;
        MPI_Irecv(&words[i], 1, MPI_INT, i % 3 ? partner() : MPI_ANY_SOURCE, i % 5 ? 7 : MPI_ANY_TAG, WORLD, &requests[i]);
    }
    for (int i = POSTED - 1; i > 0; i -= 2) MPI_Cancel(&requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < POSTED; i += 2) MPI_Send(&i, 1, MPI_INT, partner(), 7, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, partner(), 8, NULL, 0, MPI_INT, partner(), 8, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < POSTED; i++) {
        MPI_Cancel(&requests[i]), MPI_Wait(&requests[i], &status), MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled == i % 2 && words[i] == (i % 2 ? -1 : i), "receive %d has %d", i, words[i]);
    }
}

/* A synchronous send that nobody receives is cancelled, and leaves no message. One that was received is not. */
CASE(cancel_send) {
    int peer = *argument ? rank : partner(), is_cancelled, is_there;
    uint8_t *out = allocate(LONGEST), *in = allocate(LONGEST);
    for (int i = 0; i < 2 * COUNT(lengths); i++) {
        MPI_Request kept, request;
        MPI_Status status;
        size_t size = lengths[i / 2];
        MPI_Issend(out, size, MPI_BYTE, peer, 0, WORLD, &kept);
        MPI_Issend(out, size, MPI_BYTE, peer, 0, WORLD, &request);
        if (i % 2) MPI_Recv(in, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        if (i % 2) MPI_Recv(in, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
        MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled == !(i % 2), "the send of %zu bytes in round %d", size, i);
        MPI_Barrier(WORLD);
        if (is_cancelled) MPI_Recv(in, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&kept, MPI_STATUS_IGNORE);
        MPI_Iprobe(peer, 0, WORLD, &is_there, MPI_STATUS_IGNORE);
        CHECK(!is_there, "a cancelled message of %zu bytes is there", size);
        MPI_Barrier(WORLD);
    }
    free(out), free(in);
}

enum shape { CONTIGUOUS, STRIDED, IRREGULAR, SHAPES };

/* `size` bytes, a multiple of 8, in words that are 16 bytes apart unless they are contiguous. Returns its span. */
static size_t make_type(enum shape shape, size_t size, MPI_Datatype *type) {
    int words = size / 8;
    if (shape == CONTIGUOUS || words < 2) MPI_Type_contiguous(words, MPI_DOUBLE, type);
    else if (shape == STRIDED) MPI_Type_vector(words, 1, 2, MPI_DOUBLE, type);
    else {
        MPI_Datatype rest;
        MPI_Type_vector(words - 1, 1, 2, MPI_DOUBLE, &rest);
        MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 16}, (MPI_Datatype[]){MPI_FLOAT, rest}, type);
        MPI_Type_free(&rest);
    }
    MPI_Type_commit(type);
    return shape == CONTIGUOUS || words < 2 ? size : 2 * size - 8;
}

/* Sends `size` bytes into room for `room`, with each shape on each side, before and after the receive. The
 * types are freed while they are in use. */
static void transfer(int to, int from, size_t size, size_t room, MPI_Comm comm) {
    uint8_t *packed = allocate(size), *out = allocate(2 * size), *memory = allocate(padded(2 * size)), *in = memory + MARGIN;
    fill(packed, size, size);
    for (int i = 0; i < 2 * SHAPES * SHAPES; i++) {
        enum shape out_shape = i % SHAPES, in_shape = i / SHAPES % SHAPES;
        bool is_expected = i / (SHAPES * SHAPES);
        MPI_Datatype out_type, in_type;
        MPI_Request send, receive;
        int class;
        make_type(out_shape, size, &out_type);
        size_t step = make_type(in_shape, room, &in_type) > room ? 16 : 8;
        for (size_t at = 0; at < size / 8; at++) memcpy(out + at * (out_shape == CONTIGUOUS ? 8 : 16), packed + 8 * at, 8);
        set_guards(in, 2 * size);
        if (is_expected) MPI_Irecv(in, 1, in_type, from, i, comm, &receive), MPI_Barrier(WORLD);
        MPI_Isend(out, 1, out_type, to, i, comm, &send);
        if (!is_expected) MPI_Probe(from, i, comm, MPI_STATUS_IGNORE), MPI_Irecv(in, 1, in_type, from, i, comm, &receive);
        MPI_Type_free(&out_type), MPI_Type_free(&in_type);
        MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &class);
        CHECK(class == (room < size ? MPI_ERR_TRUNCATE : MPI_SUCCESS), "class %d for %zu bytes in %zu", class, size, room);
        CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS, "the send of %zu bytes", size);
        if (receive != MPI_REQUEST_NULL) MPI_Request_free(&receive);
        for (size_t at = 0; at < room / 8; at++) {
            CHECK(!memcmp(in + at * step, packed + 8 * at, 8), "word %zu of %zu bytes, in round %d", at, size, i);
            memset(in + at * step, GUARD, 8);
        }
        CHECK(all_are(memory, 2 * size + 2 * MARGIN, GUARD), "a write outside %zu of %zu bytes, in round %d", room, size, i);
    }
    free(packed), free(out), free(memory);
}

static void transfer_all(int peer, bool truncates) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int i = truncates; i < COUNT(lengths) && (lengths[i] < MIB || scale >= 100); i++) {
        size_t size = lengths[i], rooms[] = {size, 0, size / 16 * 8, size - 8};
        for (int r = truncates; r < (truncates ? COUNT(rooms) : 1); r++) transfer(peer, peer, size, rooms[r], comm);
    }
    MPI_Comm_free(&comm);
}

/* With the argument `self`, each rank is its own partner. */
CASE(shapes) { transfer_all(*argument ? rank : partner(), false); }
CASE(truncated) { transfer_all(*argument ? rank : partner(), true); }

/* A long message of a type that only the convertor can pack, into a receive that ends within an element. */
CASE(split_element) {
    enum { ROOM = 1001 };
    MPI_Datatype type;
    MPI_Comm comm;
    size_t span = make_type(IRREGULAR, LONGEST, &type);
    uint8_t *bytes = allocate(span);
    int class = MPI_ERR_TRUNCATE;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    memset(bytes, leads() ? WIPED : GUARD, span);
    if (leads()) MPI_Send(bytes, 1, type, partner(), 0, comm);
    else MPI_Error_class(MPI_Recv(bytes, ROOM, MPI_PACKED, partner(), 0, comm, MPI_STATUS_IGNORE), &class);
    CHECK(class == MPI_ERR_TRUNCATE && all_are(bytes, ROOM, WIPED), "class %d", class);
    CHECK(leads() || all_are(bytes + ROOM, span - ROOM, GUARD), "a write beyond the buffer");
    MPI_Type_free(&type), MPI_Comm_free(&comm), free(bytes);
}

/* Requests that are freed while active still end, after their communicator has been freed too. */
CASE(freed) {
    uint8_t *bytes = allocate(LONGEST);
    atomic_int *received = shared_counter();
    for (int i = 1; i < COUNT(lengths); i++) {
        MPI_Comm comm;
        MPI_Request request;
        MPI_Comm_dup(WORLD, &comm);
        fill(bytes, lengths[i], seed_of(leads(), i));
        if (leads()) MPI_Isend(bytes, lengths[i], MPI_BYTE, partner(), 0, comm, &request);
        else MPI_Irecv(bytes, lengths[i], MPI_BYTE, partner(), 0, comm, &request);
        MPI_Request_free(&request), MPI_Comm_free(&comm);
        double end = now() + PATIENCE_SECONDS;
        for (bool is_counted = leads(); *received < i * ranks / 2;) {
            MPI_Iprobe(partner(), 0, WORLD, &(int){0}, MPI_STATUS_IGNORE);
            if (!is_counted && (is_counted = holds(bytes, lengths[i], seed_of(true, i)))) ++*received;
            CHECK(now() < end, "%zu bytes never came", lengths[i]);
        }
        MPI_Barrier(WORLD);
    }
    free(bytes);
}

/* Ranks are the remote group's. */
CASE(intercommunicator) {
    MPI_Comm half, across, merged;
    int pair = rank % (ranks / 2), sum;
    MPI_Comm_split(WORLD, leads(), rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, leads() ? ranks / 2 : 0, 1, &across);
    MPI_Comm_set_errhandler(across, MPI_ERRORS_RETURN);
    transfer(pair, pair, 8, 8, across), transfer(pair, MPI_ANY_SOURCE, 300000, 300000, across);
    MPI_Intercomm_merge(across, !leads(), &merged);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK(sum == ranks * (ranks - 1) / 2, "a sum of %d", sum);
    MPI_Comm_free(&merged), MPI_Comm_free(&across), MPI_Comm_free(&half);
}

/* The two halves meet through a port. */
CASE(connected) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm half, across;
    MPI_Comm_split(WORLD, leads(), rank, &half);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    (leads() ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, half, &across);
    transfer(rank % (ranks / 2), MPI_ANY_SOURCE, 300000, 300000, across);
    MPI_Comm_disconnect(&across), MPI_Comm_free(&half);
    if (rank == 0) MPI_Close_port(port);
}

/* Every rank sends a seeded series to rank 0, which receives it by seeded patterns in batches. Each receive
 * must get the first message of its sender that it matches and that no earlier receive has. */
CASE(wildcards) {
    enum { TAGS = 5, BATCH = 8, MOST = 70000 };
    int count = scaled(400) / BATCH * BATCH;
    uint64_t state = seed_of(atol(argument), rank);
    MPI_Request *sends = allocate(count * sizeof(MPI_Request));
    int **out = allocate(count * sizeof *out), *tags = allocate(ranks * count * sizeof(int)), *own = allocate(count * sizeof(int));
    for (int i = 0; i < count; i++) own[i] = next_random(&state) % TAGS;
    MPI_Gather(own, count, MPI_INT, tags, count, MPI_INT, 0, WORLD);
    for (int i = 0; i < count; i++) {
        size_t size = sizeof(int) + random_size(&state, MOST - sizeof(int));
        *(out[i] = allocate(size)) = i;
        (next_random(&state) % 8 ? MPI_Isend : MPI_Issend)(out[i], size, MPI_BYTE, 0, own[i], WORLD, &sends[i]);
    }
    int *in = allocate(BATCH * MOST);
    for (int left = rank ? 0 : ranks * count; left > 0; left -= BATCH) {
        MPI_Request receives[BATCH];
        MPI_Status statuses[BATCH];
        int wanted[BATCH], posted = 0;
        /* Only the first of a batch is specific, so that no receive takes what a later one needs. */
        int place = next_random(&state) % (ranks * count), kind = next_random(&state) % 4;
        while (tags[place] < 0) place = (place + 1) % (ranks * count);
        for (; posted < BATCH; posted++) {
            int source = posted || kind & 1 ? MPI_ANY_SOURCE : place / count;
            wanted[posted] = posted || kind & 2 ? MPI_ANY_TAG : tags[place];
            MPI_Irecv(in + posted * (MOST / sizeof(int)), MOST, MPI_BYTE, source, wanted[posted], WORLD, &receives[posted]);
        }
        MPI_Waitall(BATCH, receives, statuses);
        for (int r = 0; r < BATCH; r++) {
            int *its = tags + statuses[r].MPI_SOURCE * count, first = 0;
            while (first < count && (its[first] < 0 || (wanted[r] != MPI_ANY_TAG && its[first] != wanted[r]))) first++;
            int number = in[r * (MOST / sizeof(int))];
            CHECK(number == first && statuses[r].MPI_TAG == its[first], "message %d of rank %d, not %d", number, statuses[r].MPI_SOURCE, first);
            its[first] = -1;
        }
    }
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) free(out[i]);
    free(sends), free(out), free(tags), free(own), free(in);
}

/* More than 2 GiB, of which only a word in each MiB is written by the sender. */
CASE(huge) {
    enum { BLOCKS = 2049 };
    size_t size = BLOCKS * MIB;
    uint64_t *words = allocate(size);
    MPI_Datatype block;
    MPI_Status status;
    MPI_Count count;
    MPI_Type_contiguous(MIB, MPI_BYTE, &block), MPI_Type_commit(&block);
    for (size_t i = 1; leads() && i <= BLOCKS; i++) words[i * MIB / 8 - 1] = i;
    if (leads()) MPI_Send(words, BLOCKS, block, partner(), 0, WORLD);
    else MPI_Recv(words, BLOCKS, block, partner(), 0, WORLD, &status), MPI_Get_elements_x(&status, MPI_BYTE, &count);
    CHECK(leads() || (size_t)count == size, "%lld bytes", (long long)count);
    for (size_t i = 1; i <= BLOCKS; i++) CHECK(words[i * MIB / 8 - 1] == i, "MiB %zu", i);
    MPI_Type_free(&block), free(words);
}

/* Each rank writes its part of a file, and reads its partner's. */
CASE(file) {
    enum { PART = 300000 };
    char path[64];
    int job = getpid();
    uint8_t *bytes = allocate(PART);
    MPI_File file;
    MPI_Bcast(&job, 1, MPI_INT, 0, WORLD);
    snprintf(path, sizeof path, "/tmp/btl-uct-test.%d.%d", job, (int)getuid());
    CHECK(!MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file), "%s", path);
    fill(bytes, PART, rank);
    MPI_File_write_at_all(file, rank * PART, bytes, PART, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at_all(file, partner() * PART, bytes, PART, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, PART, partner()), "the partner's part");
    MPI_File_close(&file), free(bytes);
}

#if OMPI_MAJOR_VERSION >= 5
CASE(partitioned) {
    enum { PARTS = 8, PART = 50000 };
    uint8_t *bytes = allocate(PARTS * PART);
    MPI_Request request;
    if (leads()) MPI_Psend_init(bytes, PARTS, PART, MPI_BYTE, partner(), 3, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(bytes, PARTS, PART, MPI_BYTE, partner(), 3, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request);
        for (int i = PARTS; leads() && i--;) fill(bytes + i * PART, PART, seed_of(round, i)), MPI_Pready(i, request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < PARTS; i++) CHECK(holds(bytes + i * PART, PART, seed_of(round, i)), "part %d of round %d", i, round);
    }
    MPI_Request_free(&request), free(bytes);
}
#endif

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"modes", modes},         {"no_buffer", no_buffer}, {"awaits_match", awaits_match},
        {"probes", probes},       {"cancel", cancel},       {"shapes", shapes},
        {"truncated", truncated}, {"freed", freed},         {"intercommunicator", intercommunicator},
        {"wildcards", wildcards}, {"huge", huge},           {"file", file},
        {"connected", connected}, {"split_element", split_element}, {"cancel_send", cancel_send},
#if OMPI_MAJOR_VERSION >= 5
        {"partitioned", partitioned},
#endif
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
