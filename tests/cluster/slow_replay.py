"""The replay's rules, written to be read: it keeps no index, and works everything out again at each decision."""

from dataclasses import dataclass
from math import inf

WEEK_S = 7 * 86400


@dataclass
class Job:
    number: int
    arrival_s: int
    left_s: int
    limit_s: int
    nodes: int
    per_node: int
    user: int
    team: int
    start_s: int | None = None
    end_s: int | None = None
    since_s: int | None = None
    placed: tuple = ()
    rented: bool = False

    @property
    def accelerators(self):
        return self.nodes * self.per_node


class SlowReplay:
    def __init__(self, arrivals, rules):
        names = ("arrival_s", "run_s", "limit_s", "nodes", "per_node", "user", "team")
        rows = zip(*(getattr(arrivals, name).tolist() for name in names), strict=True)
        self.jobs = [Job(number, *row) for number, row in enumerate(rows)]
        self.rules, self.now_s = rules, -1
        self.queue, self.running, self.stints = [], [], []
        self.reserved = {}  # for the head of the queue; it stands while backfill is all that happens
        self.all_nodes = range(len(rules.node_sizes))
        self.own = self.all_nodes[: len(rules.node_sizes) - rules.service_nodes]
        self.lendable = self.all_nodes[len(self.own) :]
        self.closed = set(self.lendable)

    def free(self, running=None):
        free = list(self.rules.node_sizes)
        for job in self.running if running is None else running:
            for node in job.placed:
                free[node] -= job.per_node
        return free

    def with_room(self, job, free):
        return [node for node in self.all_nodes if node not in self.closed and free[node] >= job.per_node]

    def place(self, job, free, avoid=()):
        nodes = sorted((node for node in self.with_room(job, free) if node not in avoid), key=lambda node: free[node])
        return nodes[: job.nodes] if len(nodes) >= job.nodes else None

    def held(self, team, running=None):
        return sum(job.accelerators for job in (self.running if running is None else running) if job.team == team)

    def is_capped(self, job):
        for kind, caps in (("user", self.rules.user_caps), ("team", self.rules.team_caps)):
            owner = getattr(job, kind)
            own = [other for other in self.running if getattr(other, kind) == owner] if caps else []
            if own and owner not in caps.exempt:
                if len(own) + 1 > (caps.jobs or inf):
                    return True
                if sum(other.accelerators for other in own) + job.accelerators > (caps.accelerators or inf):
                    return True
        return False

    def recent_use(self, team):
        def weight(time_s):
            return 0.5 ** ((self.now_s - time_s) / WEEK_S)

        spans = [(self.jobs[number], start_s, end_s) for number, start_s, end_s, _ in self.stints]
        spans += [(job, job.since_s, self.now_s) for job in self.running]
        return sum(job.accelerators * (weight(end) - weight(start)) for job, start, end in spans if job.team == team)

    def within_quota(self, job):
        return self.held(job.team) + job.accelerators <= self.rules.quotas[job.team]

    def in_order(self):
        jobs = sorted((job for job in self.queue if not self.is_capped(job)), key=lambda job: job.number)
        if self.rules.order == "fair-share":
            use = {team: round(self.recent_use(team) * 1e6) for team in {job.team for job in jobs}}
            jobs.sort(key=lambda job: use[job.team])
        if self.rules.order == "quota":
            jobs.sort(key=lambda job: not self.within_quota(job))
        return jobs

    def start(self, job, nodes):
        self.queue.remove(job)
        job.start_s = self.now_s if job.start_s is None else job.start_s
        job.since_s, job.end_s, job.placed = self.now_s, self.now_s + job.left_s, nodes
        if not job.rented:
            self.running.append(job)

    def stop(self, job):
        self.running.remove(job)
        self.reserved = {}
        self.stints.append((job.number, job.since_s, self.now_s, tuple(sorted(job.placed))))

    def evict(self, job):
        self.stop(job)
        job.left_s += self.rules.checkpoint_s - (self.now_s - job.since_s)
        job.limit_s += self.rules.checkpoint_s - (self.now_s - job.since_s)
        self.queue.append(job)

    def reclaim(self, head):
        staying, had_room = list(self.running), self.with_room(head, self.free())
        for job in reversed(self.running):
            borrows = self.held(job.team, staying) > self.rules.quotas[job.team]
            if borrows and self.now_s - job.since_s > self.rules.checkpoint_s:
                staying.remove(job)
                if len(nodes := self.with_room(head, self.free(staying))) >= head.nodes:
                    cleared = set(nodes) - set(had_room)
                    for victim in [each for each in self.running if each not in staying and cleared & set(each.placed)]:
                        self.evict(victim)
                    return True
        return False

    def reservation(self, head):
        free = self.free()
        ready_s = dict.fromkeys(self.with_room(head, free), 0)
        for job in sorted(self.running, key=lambda job: job.since_s + job.limit_s):
            for node in job.placed:
                free[node] += job.per_node
                if free[node] >= head.per_node and node not in self.closed:
                    ready_s.setdefault(node, job.since_s + job.limit_s)
        if len(ready_s) < head.nodes or self.rules.reserves == "nothing":
            return inf, []
        start_s = sorted(ready_s.values())[head.nodes - 1]
        if self.rules.reserves == "all-nodes":
            return start_s, range(len(self.rules.node_sizes))
        ready = sorted((time_s, node) for node, time_s in ready_s.items() if time_s <= start_s)
        return start_s, [node for _, node in ready[-head.nodes :]]

    def backfill_one(self, start_s, reserved):
        free = self.free()
        for job in self.in_order():
            if nodes := self.place(job, free, () if self.now_s + job.limit_s <= start_s else reserved):
                self.start(job, nodes)
                return True
        return False

    def schedule(self):
        while jobs := self.in_order():
            head = jobs[0]
            fits = self.place(head, self.free())
            if not fits and not (self.rules.preempt and self.within_quota(head) and self.reclaim(head)):
                free = self.free()
                if self.rules.backfill and any(self.place(job, free) for job in jobs):
                    self.reserved = {head.number: self.reserved.get(head.number) or self.reservation(head)}
                    while self.backfill_one(*self.reserved[head.number]):
                        pass
                return
            self.reserved = {}
            self.start(head, self.place(head, self.free()))

    def take_out(self, count):
        def empty_s(node):
            return max((job.end_s for job in self.running if node in job.placed), default=0)

        self.closed = (self.closed - set(self.own)) | set(sorted(self.own, key=empty_s)[:count])

    def lend(self, count):
        free = self.free()
        taken_back = set(sorted(self.lendable, key=lambda node: free[node])[count:])
        self.closed = (self.closed - set(self.lendable)) | taken_back
        for job in [job for job in self.running if taken_back & set(job.placed)]:
            self.evict(job)

    def run(self):
        rules, coming = self.rules, self.jobs[::-1]
        outages, loans = list(rules.outages), list(rules.loans)
        patience_s = inf if rules.rent_after_s is None else rules.rent_after_s
        while coming or self.queue or self.running:
            times_s = [job.arrival_s for job in coming[-1:]] + [job.end_s for job in self.running]
            times_s += [job.arrival_s + patience_s for job in self.queue if job.start_s is None]
            self.now_s = min(times_s + [time_s for time_s, _ in outages + loans])
            for job in [job for job in self.running if job.end_s == self.now_s]:
                self.stop(job)
            if outages and outages[0][0] == self.now_s:
                self.reserved = {}
                self.take_out(outages.pop(0)[1])
            if loans and loans[0][0] == self.now_s:
                self.reserved = {}
                self.lend(loans.pop(0)[1])
            while coming and coming[-1].arrival_s == self.now_s:
                self.queue.append(coming.pop())
            self.schedule()
            for job in [job for job in self.queue if job.start_s is None and job.arrival_s + patience_s <= self.now_s]:
                job.rented, self.reserved = True, {}
                self.start(job, ())
        return self
