// Open MPI's side of bench/faults/compare. See bench/faults/rank.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { N = 1024 };

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	int rank;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	const char *fault = rank == 2 ? argv[1] : "";
	MPI_Barrier(MPI_COMM_WORLD);

	float ones[N];
	int whole[N];
	for (int i = 0; i < N; i++) ones[i] = whole[i] = 1;
	if (!strcmp(fault, "kill")) raise(SIGKILL);
	if (!strcmp(fault, "stop")) raise(SIGSTOP);
	if (!strcmp(fault, "type")) {
		MPI_Allreduce(MPI_IN_PLACE, whole, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < N; i++) ones[i] = whole[i];
	} else {
		MPI_Allreduce(MPI_IN_PLACE, ones, strcmp(fault, "count") ? N : N - 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	}

	float least = ones[0], most = ones[0];
	for (int i = 0; i < N; i++) {
		if (ones[i] < least) least = ones[i];
		if (ones[i] > most) most = ones[i];
	}
	printf("rank %d: sums from %g to %g\n", rank, least, most);
	fflush(stdout);
	return MPI_Finalize();
}
