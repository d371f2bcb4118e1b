// NCCL's log, with its levels, subsystems and prefixes.

static long version() { return setting("DOUBLE_VERSION", 22809); }

static bool subsystemIsOn(const std::string &name) {
	std::string list = text("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV");
	const bool inverted = list[0] == '^';
	list = "," + list.substr(inverted) + ",";
	return inverted != (strcasestr(list.c_str(), ",ALL,") || strcasestr(list.c_str(), ("," + name + ",").c_str()));
}

static void writeLog(const std::string &before, const std::string &after) {
	const std::string line = before + format("%s:%d:%d [%ld] ", hostname().c_str(), getpid(), gettid(), current - 1) + after + "\n";
	std::ofstream(text("NCCL_DEBUG_FILE", "/dev/stdout"), std::ios::app) << line;
}

static bool levelIs(const char *level) { return !strcasecmp(text("NCCL_DEBUG", "").c_str(), level); }

// info logs a line that belongs to one or two subsystems.
static void info(const char *subsystem, const char *other, const std::string &message) {
	if (levelIs("INFO") && (subsystemIsOn(subsystem) || subsystemIsOn(other))) writeLog("", "NCCL INFO " + message);
}

static void info(const std::string &message) { info("INIT", "INIT", message); }

// warn logs a warning, and returns the result that goes with it.
static int warn(int result, const char *source, const std::string &message) {
	if (levelIs("INFO") || levelIs("WARN"))
		writeLog(version() >= 22600 ? "\n[2026-01-02 03:04:05] " : "\n", source + (" NCCL WARN " + message));
	return result;
}
