/* Point-to-point steps. */
#include "soak.h"

enum { MOST = 24, TAGS = 3 };

struct message {
    int from, to, tag, count;
    uint32_t key;
    struct buffer out, in;
};

static struct message random_message(struct run *run)
{
    struct message it;
    it.from = (int)random_below(&run->rng, (uint32_t)run->size);
    it.to = (int)random_below(&run->rng, (uint32_t)run->size);
    it.tag = (int)random_below(&run->rng, TAGS);
    it.key = random_below(&run->rng, 1u << 31);
    it.count = random_count(run, 1);
    it.out = buffer_new(run, run->rank == it.from ? it.count : 0, ANY_LAYOUT);
    it.in = buffer_new(run, run->rank == it.to ? it.count : 0, ANY_LAYOUT);
    buffer_fill(&it.out, 0, it.out.count, it.key, it.from, 0);
    return it;
}

static void check_and_free(struct run *run, struct message *it, const MPI_Status *status)
{
    if (run->rank == it->to) {
        int count;
        MPI_Get_count(status, it->in.item, &count);
        require(run, count == it->count);
        require(run, status->MPI_SOURCE == it->from && status->MPI_TAG == it->tag);
        buffer_check(run, &it->in, 0, count, it->key, it->from, 0);
    }
    buffer_free(run, &it->out);
    buffer_free(run, &it->in);
}

/* Receives are made in the order of the sends, so a wildcard can only take the right one. */
static int tag_or_any(struct run *run, const struct message *it)
{
    return random_below(&run->own_rng, 3) ? it->tag : MPI_ANY_TAG;
}

void ordered_messages(struct run *run)
{
    run->doing = "blocking messages";
    for (int left = (int)random_below(&run->rng, MOST); left >= 0; left--) {
        struct message it = random_message(run);
        MPI_Status status;
        if (run->rank == it.from && run->rank == it.to) {
            MPI_Sendrecv(it.out.words, it.count, it.out.item, it.to, it.tag, it.in.words, it.count,
                         it.in.item, it.from, it.tag, run->comm, &status);
        } else if (run->rank == it.from) {
            (random_below(&run->own_rng, 4) ? MPI_Send : MPI_Ssend)(it.out.words, it.count, it.out.item,
                                                             it.to, it.tag, run->comm);
        } else if (run->rank == it.to && random_below(&run->own_rng, 4)) {
            MPI_Recv(it.in.words, it.count, it.in.item, it.from, tag_or_any(run, &it), run->comm,
                     &status);
        } else if (run->rank == it.to) {
            MPI_Message found;
            MPI_Mprobe(it.from, tag_or_any(run, &it), run->comm, &found, MPI_STATUS_IGNORE);
            MPI_Mrecv(it.in.words, it.count, it.in.item, &found, &status);
        }
        check_and_free(run, &it, &status);
    }
}

static void start_send(struct run *run, struct message *it, MPI_Request *request)
{
    uint32_t way = random_below(&run->own_rng, 5);
    (way == 0 ? MPI_Send_init : way == 1 ? MPI_Issend : MPI_Isend)(
        it->out.words, it->count, it->out.item, it->to, it->tag, run->comm, request);
    if (way == 0)
        MPI_Start(request);
}

static void start_receive(struct run *run, struct message *it, MPI_Request *request)
{
    bool is_persistent = random_below(&run->own_rng, 5) == 0;
    (is_persistent ? MPI_Recv_init : MPI_Irecv)(it->in.words, it->count, it->in.item, it->from,
                                                tag_or_any(run, it), run->comm, request);
    if (is_persistent)
        MPI_Start(request);
}

static void complete(struct run *run, int count, MPI_Request *requests, MPI_Status *statuses)
{
    uint32_t way = random_below(&run->own_rng, 3);
    if (way == 0)
        MPI_Waitall(count, requests, statuses);
    for (int done = way != 1; !done;)
        MPI_Testall(count, requests, &done, statuses);
    for (int index = 0; way == 2 && index != MPI_UNDEFINED;) {
        MPI_Status status;
        MPI_Waitany(count, requests, &index, &status);
        if (index != MPI_UNDEFINED)
            statuses[index] = status;
    }
    for (int i = 0; i < count; i++)
        if (requests[i] != MPI_REQUEST_NULL)
            MPI_Request_free(&requests[i]);
}

void overlapping_messages(struct run *run)
{
    struct message all[MOST];
    MPI_Request requests[2 * MOST];
    MPI_Status statuses[2 * MOST];
    int count = 1 + (int)random_below(&run->rng, MOST), sending_pass = (int)random_below(&run->own_rng, 2);
    run->doing = "non-blocking messages";
    for (int i = 0; i < count; i++) {
        all[i] = random_message(run);
        requests[i] = requests[count + i] = MPI_REQUEST_NULL;
    }
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < count; i++) {
            if (pass == sending_pass && run->rank == all[i].from)
                start_send(run, &all[i], &requests[count + i]);
            if (pass != sending_pass && run->rank == all[i].to)
                start_receive(run, &all[i], &requests[i]);
        }
    }
    complete(run, 2 * count, requests, statuses);
    for (int i = 0; i < count; i++)
        check_and_free(run, &all[i], &statuses[i]);
}

void messages_from_anyone(struct run *run)
{
    int root = (int)random_below(&run->rng, (uint32_t)run->size), count = random_count(run, run->size);
    uint32_t key = random_below(&run->rng, 1u << 31);
    uint64_t seen = (uint64_t)1 << root;
    struct buffer buffer = buffer_new(run, count, ANY_LAYOUT);
    run->doing = "receives from any source";
    if (run->rank != root) {
        buffer_fill(&buffer, 0, count, key, run->rank, 0);
        MPI_Send(buffer.words, count, buffer.item, root, TAGS, run->comm);
    }
    for (int i = 1; run->rank == root && i < run->size; i++) {
        MPI_Status status;
        MPI_Recv(buffer.words, count, buffer.item, MPI_ANY_SOURCE, TAGS, run->comm, &status);
        require(run, !(seen >> status.MPI_SOURCE & 1));
        seen |= (uint64_t)1 << status.MPI_SOURCE;
        buffer_check(run, &buffer, 0, count, key, status.MPI_SOURCE, 0);
    }
    /* No rank may send its next such message before the root has had all of these. */
    MPI_Barrier(run->comm);
    buffer_free(run, &buffer);
}
