// MPI's side of the comparison. rank/main.go gives the method.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 7 };
static const double BATCH_TIME = 0.025;

enum op { ALLREDUCE, BROADCAST, ALLGATHER, REDUCESCATTER, ALLTOALL, PINGPONG, POSTEDPINGPONG, OPS };
static const char *const names[OPS] = {
    "allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "pingpong", "postedpingpong",
};

static enum op op;
static int p, me, n, part;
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

static double batch(long calls) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Barrier(world);
    double began = MPI_Wtime();
    for (long i = 0; i < calls; i++) {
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
    double seconds = MPI_Wtime() - began;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, world);
    return seconds / calls;
}

static float *buffer(long count) {
    float *mem = aligned_alloc(4096, (count * sizeof(float) / 4096 + 1) * 4096);
    if (!mem) MPI_Abort(MPI_COMM_WORLD, 1);
    for (long i = 0; i < count; i++) mem[i] = value(me, i);
    return mem;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double measure(void) {
    part = n / p > 1 ? n / p : 1;
    long whole = op == ALLGATHER || op == REDUCESCATTER || op == ALLTOALL ? (long)part * p : n;
    long dst_len = op == REDUCESCATTER ? part : whole;
    src = buffer(op == BROADCAST ? 0 : op == ALLGATHER ? part : whole);
    dst = buffer(dst_len);

    batch(1);
    long calls = 1;
    double each = batch(1), times[BATCHES];
    while (each * calls < BATCH_TIME / 8) {
        calls *= 4;
        each = batch(calls);
    }
    calls = BATCH_TIME / each;
    for (int i = 0; i < BATCHES; i++) times[i] = batch(calls > 1 ? calls : 1);
    for (long i = 0; i < dst_len; i++) {
        if (dst[i] != want(i)) {
            fprintf(stderr, "wrong result at element %ld\n", i);
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
    }
    free(src);
    free(dst);
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2] * 1e6;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &p);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    while (argc > 1 && op < OPS && strcmp(argv[1], names[op]) != 0) op++;
    if (op == OPS) MPI_Abort(MPI_COMM_WORLD, 64);
    for (int i = 2; i < argc; i++) {
        long bytes = atol(argv[i]);
        n = bytes / sizeof(float);
        double micros = measure();
        if (me == 0) printf("%ld %.4f\n", bytes, micros);
    }
    return MPI_Finalize();
}
