// Joins a job, sums one number, and leaves.
#include <mpi.h>

int main(int argc, char **argv) {
	int sum = 1, size;
	MPI_Init(&argc, &argv);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Finalize();
	return sum != size;
}
