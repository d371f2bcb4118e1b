// MPI's side of the comparison. job.go gives the protocol.
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum op { ALLREDUCE, BROADCAST, ALLGATHER, REDUCESCATTER, ALLTOALL, PINGPONG, POSTEDPINGPONG, OPS };
static const char *const names[OPS] = {
    "allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "pingpong", "postedpingpong",
};

static enum op op;
static int p, me, n, part;
static long src_len, dst_len;
static int fresh;
static float *src, *dst;

static int value(int rank, long i) { return rank + i % 13; }
static int sum(long i) { return p * (p - 1) / 2 + p * (i % 13); }

static int want(long i) {
    switch (op) {
    case ALLREDUCE: return sum(i);
    case BROADCAST: return value(0, i);
    case ALLGATHER: return value(i / part, i % part);
    case REDUCESCATTER: return sum((long)me * part + i);
    case PINGPONG:
    case POSTEDPINGPONG: return value(1 - me, i);
    default: return value(i / part, (long)me * part + i % part);
    }
}

static void ping_pong(void) {
    if (me == 0) MPI_Send(src, n, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(dst, n, MPI_FLOAT, 1 - me, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (me == 1) MPI_Send(src, n, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
}

static void posted_ping_pong(void) {
    MPI_Request recv, send;
    MPI_Irecv(dst, n, MPI_FLOAT, 1 - me, 0, MPI_COMM_WORLD, &recv);
    if (me == 1) MPI_Wait(&recv, MPI_STATUS_IGNORE);
    MPI_Isend(src, n, MPI_FLOAT, 1 - me, 0, MPI_COMM_WORLD, &send);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    if (me == 0) MPI_Wait(&recv, MPI_STATUS_IGNORE);
}

enum { PATTERN = 13 * 64 };
static float pattern[PATTERN];

static void rewrite(void) {
    for (long i = 0; i < src_len; i += PATTERN)
        memmove(src + i, pattern, (src_len - i < PATTERN ? src_len - i : PATTERN) * sizeof(float));
}

static void repeat(long calls) {
    MPI_Comm world = MPI_COMM_WORLD;
    for (long i = 0; i < calls; i++) {
        if (fresh) rewrite();
        switch (op) {
        case ALLREDUCE: MPI_Allreduce(src, dst, n, MPI_FLOAT, MPI_SUM, world); break;
        case BROADCAST: MPI_Bcast(dst, n, MPI_FLOAT, 0, world); break;
        case ALLGATHER: MPI_Allgather(src, part, MPI_FLOAT, dst, part, MPI_FLOAT, world); break;
        case REDUCESCATTER: MPI_Reduce_scatter_block(src, dst, part, MPI_FLOAT, MPI_SUM, world); break;
        case PINGPONG: ping_pong(); break;
        case POSTEDPINGPONG: posted_ping_pong(); break;
        default: MPI_Alltoall(src, part, MPI_FLOAT, dst, part, MPI_FLOAT, world);
        }
    }
}

static double batch(long calls) {
    for (double woke = MPI_Wtime(); MPI_Wtime() - woke < 0.008;) sched_yield();
    repeat(calls - 1);
    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    repeat(calls);
    double seconds = MPI_Wtime() - began;
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds;
}

static float *buffer(long count) {
    float *mem = aligned_alloc(4096, (count * sizeof(float) / 4096 + 1) * 4096);
    if (!mem) MPI_Abort(MPI_COMM_WORLD, 1);
    for (long i = 0; i < count; i++) mem[i] = value(me, i);
    return mem;
}

static void allocate(long bytes) {
    n = bytes / sizeof(float);
    part = n / p > 1 ? n / p : 1;
    long whole = op == ALLGATHER || op == REDUCESCATTER || op == ALLTOALL ? (long)part * p : n;
    dst_len = op == REDUCESCATTER ? part : whole;
    src_len = op == BROADCAST ? 0 : op == ALLGATHER ? part : whole;
    free(src);
    free(dst);
    src = buffer(src_len);
    dst = buffer(dst_len);
}

static void verify(void) {
    for (long i = 0; i < dst_len; i++) {
        if (dst[i] != want(i)) {
            fprintf(stderr, "wrong result at element %ld\n", i);
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
    }
}

static int connect_to(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        perror(path);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return fd;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &p);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 64);
    while (op < OPS && strcmp(argv[1], names[op]) != 0) op++;
    if (op == OPS) MPI_Abort(MPI_COMM_WORLD, 64);
    fresh = getenv("PEERS_FRESH_INPUT") != NULL;
    for (int i = 0; i < PATTERN; i++) pattern[i] = value(me, i);
    int driver = connect_to(argv[2]);
    FILE *requests = fdopen(driver, "r");
    long bytes, calls, allocated = 0;
    while (fscanf(requests, "%ld %ld", &bytes, &calls) == 2) {
        if (bytes != allocated) allocate(bytes);
        allocated = bytes;
        if (calls == 0) {
            verify();
            if (op != BROADCAST || me != 0) memset(dst, 0, dst_len * sizeof *dst);
            repeat(1);
            verify();
        }
        dprintf(driver, "%.9f\n", batch(calls));
    }
    return MPI_Finalize();
}
