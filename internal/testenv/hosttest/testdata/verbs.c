// A test double of libibverbs, with the devices of /sys/class/infiniband. Every port reaches
// every other. A queue pair is a file in the directory SHARED, where its peer leaves writes.
// It goes by offsets, so that it needs no header.
//
//   DOUBLE_RDMA_GBIT  the rate of writes; 400
//   DOUBLE_FAULT      rdma_crash or rdma_hang, when a queue pair connects; rdma_flip, of a bit in what it sends
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))

enum { DEPTH = 64, RETRY_EXCEEDED = 12, RECEIVED = 129 };

typedef struct { uint64_t addr; uint32_t length, immediate; char bytes[1 << 16]; } message;
typedef struct { uint16_t lid; _Atomic int count; message messages[2]; } inbox;
typedef struct { char verbs[160]; inbox *own, *peer; int taken, posted, completed; double due[DEPTH]; } queue_pair;
typedef struct { queue_pair *qp; } completion_queue;

static int fault(const char *word) { return getenv("DOUBLE_FAULT") && !strcmp(getenv("DOUBLE_FAULT"), word); }
static uint16_t own_lid(void) { return 1 + getpid() % 0xbfff; }

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static inbox *map_inbox(uint32_t number, int flags) {
	char path[4096];
	snprintf(path, sizeof path, "%s/qp%u", SHARED, number);
	int fd = open(path, O_RDWR | flags, 0666);
	if (fd < 0 || ftruncate(fd, sizeof(inbox))) return NULL;
	inbox *box = mmap(NULL, sizeof(inbox), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return box;
}

static int post_recv(queue_pair *qp, void *request, void **refused) { return 0; }

static int post_send(queue_pair *qp, void *request, void **refused) {
	void *segment = FIELD(void *, request, 16);
	uint32_t length = FIELD(uint32_t, segment, 8), immediate = FIELD(uint32_t, request, 36);
	if (qp->posted - qp->completed == DEPTH) return ENOMEM;
	if (qp->peer && immediate) { // only those writes are verified
		message *m = &qp->peer->messages[qp->peer->count];
		*m = (message){FIELD(uint64_t, request, 40), length, immediate};
		memcpy(m->bytes, FIELD(void *, segment, 0), length);
		m->bytes[length - 1] ^= fault("rdma_flip");
		qp->peer->count++;
	}
	double gbit = getenv("DOUBLE_RDMA_GBIT") ? atof(getenv("DOUBLE_RDMA_GBIT")) : 400;
	double previous = qp->due[(qp->posted + DEPTH - 1) % DEPTH];
	qp->due[qp->posted++ % DEPTH] = (previous > now() ? previous : now()) + 8.0 * length / gbit / 1e9;
	return 0;
}

static int poll_cq(completion_queue *cq, int room, char completions[][48]) {
	queue_pair *qp = cq->qp;
	int n = 0;
	memset(completions, 0, room * sizeof *completions);
	for (; n < room && qp->taken < qp->own->count; n++) {
		message *m = &qp->own->messages[qp->taken++];
		memcpy((void *)m->addr, m->bytes, m->length);
		FIELD(uint32_t, completions[n], 12) = RECEIVED;
		FIELD(uint32_t, completions[n], 24) = m->immediate;
	}
	for (; n < room && qp->completed < qp->posted && qp->due[qp->completed % DEPTH] <= now(); n++) {
		qp->completed++;
		FIELD(uint32_t, completions[n], 8) = qp->peer ? 0 : RETRY_EXCEEDED;
	}
	return n;
}

static int visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

struct dirent **ibv_get_device_list(int *n) {
	struct dirent **list = NULL;
	*n = scandir("/sys/class/infiniband", &list, visible, alphasort);
	return list;
}

const char *ibv_get_device_name(struct dirent *device) { return device->d_name; }

void *ibv_open_device(void *device) {
	void *context = calloc(1, 328);
	FIELD(void *, context, 96) = poll_cq;
	FIELD(void *, context, 208) = post_send;
	FIELD(void *, context, 216) = post_recv;
	return context;
}

int ibv_query_port(void *context, uint8_t port, void *attr) {
	FIELD(uint32_t, attr, 8) = 5; // an MTU of 4096
	FIELD(uint16_t, attr, 34) = own_lid();
	return 0;
}

int ibv_query_gid(void *context, uint8_t port, int index, char *gid) {
	memcpy(gid, "\xfe\x80", 2);
	return 0;
}

void *ibv_alloc_pd(void *context) { return context; }
void *ibv_reg_mr(void *pd, void *addr, size_t length, int access) { return calloc(1, 48); }
void *ibv_create_cq(void *context, int size, void *user, void *channel, int vector) { return calloc(1, sizeof(completion_queue)); }
int ibv_dereg_mr(void *region) { free(region); return 0; }
int ibv_destroy_cq(void *cq) { free(cq); return 0; }
const char *ibv_wc_status_str(int status) { return "transport retry counter exceeded"; }

queue_pair *ibv_create_qp(void *pd, void *attr) {
	static _Atomic uint32_t last;
	queue_pair *qp = calloc(1, sizeof *qp);
	do {
		FIELD(uint32_t, qp, 52) = ++last;
		qp->own = map_inbox(FIELD(uint32_t, qp, 52), O_CREAT | O_EXCL);
	} while (!qp->own && errno == EEXIST);
	if (!qp->own) return NULL;
	qp->own->lid = own_lid();
	FIELD(completion_queue *, attr, 8)->qp = qp;
	return qp;
}

int ibv_modify_qp(queue_pair *qp, void *attr, int mask) {
	enum { READY_TO_RECEIVE = 2 };
	if (FIELD(uint32_t, attr, 0) != READY_TO_RECEIVE) return 0;
	while (fault("rdma_hang")) pause();
	if (fault("rdma_crash")) abort();
	inbox *peer = map_inbox(FIELD(uint32_t, attr, 28), 0);
	int global = FIELD(uint8_t, attr, 85);
	qp->peer = peer && (global || peer->lid == FIELD(uint16_t, attr, 80)) ? peer : NULL;
	return 0;
}

int ibv_destroy_qp(queue_pair *qp) {
	munmap(qp->own, sizeof(inbox));
	if (qp->peer) munmap(qp->peer, sizeof(inbox));
	free(qp);
	return 0;
}
