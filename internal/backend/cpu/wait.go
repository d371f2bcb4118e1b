package cpu

import "time"

// progressUntil is the progress loop. In each round it moves the sends and receives that were
// issued with the collective, and calls poll, which must not wait. It returns once poll
// reports that it is done.
func (b *Backend) progressUntil(poll func() (done, moved bool, err error)) error {
	for {
		b.tcp.NewRound()
		if b.shm != nil {
			b.shm.NewRound()
		}
		transfersMoved := b.transfers.Pending() && b.Messages.Poll(&b.transfers)
		done, moved, err := poll()
		switch {
		case err != nil:
		case done || moved || transfersMoved:
			if b.waiter.Reset() {
				b.shm.Disarm()
			}
			if done {
				return nil
			}
			b.rounds++
			if b.rounds%64 == 0 {
				err = b.watchdog.Err()
			}
		default:
			err = b.idle()
		}
		if err != nil {
			return err
		}
	}
}

// waitUntil is progressUntil for a condition on shared memory.
func (b *Backend) waitUntil(holds func() bool) error {
	return b.progressUntil(func() (done, moved bool, err error) { return holds(), false, nil })
}

// idle spins, yields or sleeps, after a round in which nothing moved. While it sleeps, any
// sends and receives progress in the background.
func (b *Backend) idle() error {
	onSockets, connecting := b.tcp.Blocked()
	if b.waiter.Spin(onSockets, connecting) {
		if b.waiter.Long() {
			return b.watchdog.Err()
		}
		return nil
	}
	onShm := b.shm != nil && b.shm.Blocked()
	if onShm && !b.waiter.Arm(b.shm) {
		return nil
	}
	if err := b.watchdog.Err(); err != nil {
		return err
	}
	timeout := b.waiter.SleepTime(onShm, onSockets, connecting)
	switch {
	case connecting || !onSockets && !onShm:
		time.Sleep(timeout)
	case onSockets:
		b.tcp.Sleep(timeout)
	default:
		b.shm.Sleep(timeout)
	}
	return nil
}
