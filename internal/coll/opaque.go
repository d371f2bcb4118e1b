package coll

// A Opaque holds a value out of users' sight. A public type is defined as a
// Sealed, so that allsum's packages can convert it and look inside.
type Opaque[T Ref | *DeviceRef] struct{ value T }

// Hide wraps a value.
func Hide[T Ref | *DeviceRef](value T) Opaque[T] { return Opaque[T]{value} }

// Value returns the wrapped value.
func (s Opaque[T]) Value() T { return s.value }

// A DeviceRef is what the public Device seals.
type DeviceRef struct {
	Device
	Torch bool // the other ranks of its jobs are PyTorch's
}
