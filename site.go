package allsum

import (
	"fmt"
	"path"
	"runtime"
)

// sites holds where in the program a group's calls are made. It is the issuer's.
type sites struct {
	site  string // of the calls being issued; empty unless Config.CallSites is set
	known map[uintptr]string
}

// locate notes the caller of the method that calls it.
func (s *sites) locate() {
	var pc [1]uintptr
	runtime.Callers(3, pc[:])
	if s.site = s.known[pc[0]]; s.site != "" {
		return
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc[0]}).Next()
	s.site = fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(frame.File)), path.Base(frame.File), frame.Line)
	if s.known == nil {
		s.known = map[uintptr]string{}
	}
	s.known[pc[0]] = s.site
}
