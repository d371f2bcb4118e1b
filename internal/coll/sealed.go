package coll

// A Sealed holds a value out of users' sight. A public type is defined as a
// Sealed, so that allsum's packages can convert it and look inside.
type Sealed[T Ref | *DeviceRef] struct{ value T }

// Seal wraps a value.
func Seal[T Ref | *DeviceRef](value T) Sealed[T] { return Sealed[T]{value} }

// Open returns the wrapped value.
func (s Sealed[T]) Open() T { return s.value }

// A DeviceRef is what the public Device seals.
type DeviceRef struct {
	Device
	Torch bool // the other ranks of its jobs are PyTorch's
}
