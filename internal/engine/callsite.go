package engine

import (
	"fmt"
	"path"
	"runtime"
)

// callSites finds where in the user's program a group's calls are issued.
type callSites struct {
	current string             // file and line; empty unless Config.CallSites is set
	cache   map[uintptr]string // by program counter
}

// capture sets current. It must be called by the method of Group that a front calls.
func (s *callSites) capture() {
	const skip = 4 // runtime.Callers, capture, that method, and the front's
	var pc [1]uintptr
	runtime.Callers(skip, pc[:])
	s.current = s.cache[pc[0]]
	if s.current != "" {
		return
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc[0]}).Next()
	s.current = fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(frame.File)), path.Base(frame.File), frame.Line)
	if s.cache == nil {
		s.cache = map[uintptr]string{}
	}
	s.cache[pc[0]] = s.current
}
