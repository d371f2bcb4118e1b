package coll

// An Opaque holds a value that users cannot reach. A public type is defined as an
// Opaque, which drops its methods. allsum's packages convert it back to look inside.
type Opaque[T Ref | *DeviceRef] struct{ value T }

// Hide wraps a value.
func Hide[T Ref | *DeviceRef](value T) Opaque[T] { return Opaque[T]{value} }

// Value returns the wrapped value.
func (o Opaque[T]) Value() T { return o.value }

// A DeviceRef is the value inside the public Device.
type DeviceRef struct {
	Device
	Torch bool // the other ranks of its jobs are PyTorch's
}
