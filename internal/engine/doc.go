// Package engine joins a job and runs its calls. It knows no Go element types: a
// buffer here is an address, a count and an elem.Type.
//
// The public types allsum.Group, allsum.Array and gpu.Stream are thin fronts on
// the types of the same names here, and their documentation is the contract. A
// [Group] runs each call to its end. A [Stream] launches calls on a GPU's stream,
// and compares them with its peers' later. Both are built on a communicator: the
// members, their flight recorder, and a backend that moves the data. All
// communicators of a job share its connections and its monitor, and so end with
// the same verdict.
package engine
