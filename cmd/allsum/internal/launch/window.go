package launch

import "sync"

// windowBytes is how much of one stream an agent may send ahead of its launcher's console.
const windowBytes = 256 << 10

// A window makes ranks wait for a slow console. So the launcher can always read its
// agents' events, and learns of a failure even if nobody reads its stdout.
type window struct {
	mu      sync.Mutex
	changed sync.Cond
	unshown int  // bytes that were sent, and that the launcher has not confirmed
	lifted  bool // nobody has to wait
}

func newWindow() *window {
	w := new(window)
	w.changed.L = &w.mu
	return w
}

// reserve waits until more may be sent. A long line may exceed the window.
func (w *window) reserve(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.unshown >= windowBytes && !w.lifted {
		w.changed.Wait()
	}
	w.unshown += bytes
}

func (w *window) confirm(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unshown -= bytes
	w.changed.Broadcast()
}

func (w *window) setLifted(lifted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lifted = lifted
	w.changed.Broadcast()
}
