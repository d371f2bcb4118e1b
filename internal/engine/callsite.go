package engine

import (
	"fmt"
	"path"
	"runtime"
	"sync"
)

// callSites caches the files and lines of the user's calls, by program counter.
type callSites struct {
	mu    sync.Mutex
	sites map[uintptr]string
}

// find returns where the public method was called. Depth is how many functions of this
// package are on the stack, from find's caller up.
func (s *callSites) find(depth int) string {
	const others = 3 // runtime.Callers, this function, and the public method
	var pc [1]uintptr
	runtime.Callers(others+depth, pc[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sites[pc[0]] == "" {
		if s.sites == nil {
			s.sites = map[uintptr]string{}
		}
		frame, _ := runtime.CallersFrames([]uintptr{pc[0]}).Next()
		s.sites[pc[0]] = fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(frame.File)), path.Base(frame.File), frame.Line)
	}
	return s.sites[pc[0]]
}
