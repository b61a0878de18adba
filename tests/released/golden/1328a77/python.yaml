hotplate.backends.docker.backend.DockerBackend:
- (settings, supplies, catalog, bundles)
- .abilities
- .close() async
- .fit(functions, *, afresh=False) async
- .memory() async
- .name = 'docker'
- .open(listener) async
- .prepare(environments, functions) async
- .ready_for(environment) async
- .start(sandbox_id, template, function=None) async
hotplate.backends.docker.settings.DockerSettings:
- (owner, images, variables=..., runtime=None, reach='auto', host_config=..., parallel_starts=4, sweep_every=15.0, shares_owner=False, own_programs=True)
- .host_config
- .images
- .own_programs
- .owner
- .parallel_starts
- .reach
- .runtime
- .shares_owner
- .sweep_every
- .variables
hotplate.backends.docker.settings.Reach:
- .ADDRESS = 'address'
- .AUTO = 'auto'
- .LOOPBACK = 'loopback'
hotplate.backends.kubernetes.backend.KubernetesBackend:
- (settings, supplies, catalog)
- .close() async
- .fit(functions, *, afresh=False) async
- .name = 'kubernetes'
- .open(listener) async
- .prepare(environments, functions) async
- .ready_for(environment) async
- .replicas()
- .scale(group, size)
- .start(sandbox_id, template, function=None) async
hotplate.backends.kubernetes.settings.KubernetesSettings:
- (agent_image, images, variables=..., namespace=None, installation='hotplate', pod_template=..., pod_services=False, hold_for=90.0, server='', leaves_pods=True)
- .agent_image
- .hold_for
- .images
- .installation
- .leaves_pods
- .namespace
- .pod_services
- .pod_template
- .server
- .variables
hotplate.backends.process.backend.ProcessBackend:
- (folder, private=(), *, sets=None, variables=None, learners=None)
- .abilities
- .close() async
- .fit(functions, *, afresh=False) async
- .name = 'process'
- .open(listener=None) async
- .optional_tools() async
- .prepare(environments, functions) async
- .ready_for(environment) async
- .start(sandbox_id, template, function=None) async
hotplate.engine.backend.Addressed:
- .address() async
- .host
- asks only for address host
hotplate.engine.backend.Backend:
- .abilities
- .close() async
- .name
- .open(listener) async
- .prepare(environments, functions) async
- .start(sandbox_id, template, function=None) async
- asks only for abilities close name open prepare start
hotplate.engine.backend.BackendListener:
- .building(what)
- .found(instance, holds, *, ready=True)
- .pulling(image)
- .scale_failed(function, error)
hotplate.engine.backend.BuildLog:
- .finish(failure, reason=None)
- .write(stream, data)
hotplate.engine.backend.ClaimLost: []
hotplate.engine.backend.Detachable:
- .detach() async
- asks only for detach
hotplate.engine.backend.Exit:
- (code=None, out_of_memory=False, taken='')
- .code
- .of_container(code, *, out_of_memory, taken='')
- .out_of_memory
- .taken
hotplate.engine.backend.GroupOwner:
- .scale(group, size)
- asks only for scale
hotplate.engine.backend.Instance:
- .claim(function) async
- .connect() async
- .dial(port) async
- .flush_output()
- .id
- .location
- .output_delay
- .ran_out_of_memory()
- .stop() async
- .watch(listener)
- asks only for claim connect dial flush_output id location output_delay ran_out_of_memory stop watch
hotplate.engine.backend.InstanceListener:
- .exited()
- .leaving()
- .wrote(stream, data)
hotplate.engine.backend.Metered:
- .cpu_seconds() async
- asks only for cpu_seconds
hotplate.engine.backend.Pausable:
- .pause() async
- .resume() async
- asks only for pause resume
hotplate.engine.backend.Provider:
- .abilities
- .close() async
- .fit(functions, *, afresh=False) async
- .name
- .open(listener) async
- .prepare(environments, functions) async
- .protections
- .ready_for(environment) async
- .start(sandbox_id, template, function=None) async
- asks only for abilities close fit name open prepare protections ready_for start
hotplate.engine.backend.Provision:
- (code_path, own_limits=..., port=None, argv=None, link_code_in=None, connection=None, on_loaded=None)
- .argv
- .code_path
- .connection
- .link_code_in
- .on_loaded
- .own_limits
- .port
hotplate.engine.backend.Replicated:
- .replicas()
- asks only for replicas
hotplate.engine.backend.Shared:
- .first_used()
- .loaded(function)
- .release() async
- asks only for first_used loaded release
hotplate.engine.core.Engine:
- (backend, runtime, observers=(), settings=None)
- .add_sandbox(function) async
- .building(what)
- .close() async
- .configure(functions, environments=())
- .define(function)
- .drain() async
- .draining
- .expects_calls(name)
- .found(instance, holds, *, ready=True)
- .function(name)
- .functions()
- .invoke(invocation) async
- .lease(function, term, sharing_key=None)
- .lend(function, term, sharing_key=None) async
- .note_use(sandbox_id)
- .provide_for(functions, environments)
- .pulling(image)
- .refuse(invocation, error)
- .remove(name)
- .resize_pool(template, size)
- .scale_failed(function, error)
- .submit(invocation, loan=None)
- .trial(function)
- .try_out(function) async
- .until(condition) async
- .until_retired(name) async
- .warm_up() async
- .withdraw(name, patience) async
hotplate.engine.core.EngineSettings:
- (memory_budget=None, limits=..., is_short_of_memory=None, reading_period=2.0, auto_idle=False, notebook=None)
- .auto_idle
- .is_short_of_memory
- .limits
- .memory_budget
- .notebook
- .reading_period
hotplate.engine.observer.Observer:
- .call_ended(record)
- .function_wrote(output)
- .sandbox_changed(event)
- asks only for call_ended function_wrote sandbox_changed
hotplate.engine.observer.Observers:
- (observers)
- .call_ended(record)
- .function_wrote(output)
- .sandbox_changed(event)
hotplate.engine.observer.Tracer:
- .call_began(record, headers)
- .call_ended(record)
- .function_wrote(output)
- .sandbox_changed(event)
- asks only for call_began call_ended function_wrote sandbox_changed
hotplate.engine.runtime.Exchange:
- .begin_stream(status, headers)
- .chunk(data)
- .deadline
- .end_stream()
- .fail(error)
- .id
- .invocation
- .log(stream, data)
- .progressed()
- .reply(status, headers, body)
- .turned_away()
- .undelivered()
hotplate.engine.runtime.Runtime:
- .attach(instance, listener) async
- asks only for attach
hotplate.engine.runtime.STREAM_WINDOW:
- ' = 262144'
hotplate.engine.runtime.Session:
- .cancel(exchange)
- .close(*, read_to_end) async
- .consumed(exchange, size)
- .load(function, provision) async
- .send(exchange)
- .wind_down() async
- asks only for cancel close consumed load send wind_down
hotplate.engine.runtime.SessionListener:
- .began_loading()
- .broke(why='')
- .divert_output(sink)
- .has_room()
- .spoil(why)
- .wrote(stream, data)
- .wrote_late(stream, data)
hotplate.model.background.Job:
- (id, function, accepted, size, due=0.0, status='queued', attempts=0, ended=None, call='', reason='', cause='')
- .accepted
- .attempts
- .call
- .cause
- .due
- .ended
- .function
- .id
- .is_pending
- .reason
- .size
- .status
hotplate.model.background.JobRequest:
- (method, path, query, headers, body)
- .body
- .headers
- .method
- .path
- .query
hotplate.model.background.JobResult:
- (status, headers, body)
- .body
- .headers
- .status
hotplate.model.background.JobStatus:
- .CANCELLED = 'cancelled'
- .DEAD = 'dead'
- .QUEUED = 'queued'
- .RUNNING = 'running'
- .SUCCEEDED = 'succeeded'
hotplate.model.errors.CallError:
- (reason, message, detail='', retry_after=None)
- .copy()
hotplate.model.errors.Fault:
- .CALLER = 'caller'
- .FUNCTION = 'function'
- .PLATFORM = 'platform'
hotplate.model.errors.Reason:
- .BAD_REQUEST = 'bad_request'
- .CANCELLED = 'cancelled'
- .CONFLICT = 'conflict'
- .CRASHED = 'crashed'
- .DEADLINE_EXCEEDED = 'deadline_exceeded'
- .FORBIDDEN = 'forbidden'
- .HANDLER_ERROR = 'handler_error'
- .KEY_REUSED = 'key_reused'
- .LOAD_FAILED = 'load_failed'
- .NOT_FOUND = 'not_found'
- .NOT_STORED = 'not_stored'
- .OUT_OF_MEMORY = 'out_of_memory'
- .QUEUE_FULL = 'queue_full'
- .SANDBOX_LOST = 'sandbox_lost'
- .SHUTTING_DOWN = 'shutting_down'
- .STALLED = 'stalled'
- .START_FAILED = 'start_failed'
- .START_TIMEOUT = 'start_timeout'
- .STATELESS = 'stateless'
- .TIMEOUT = 'timeout'
- .TOO_LARGE = 'too_large'
- .UNAUTHORIZED = 'unauthorized'
- .fault
hotplate.model.errors.SetupError: []
hotplate.model.facility.Facility:
- (name, active, detail, remedy='', required=False)
- .active
- .detail
- .name
- .remedy
- .required
hotplate.model.function.App:
- (file, attribute='handler')
- .attribute
- .file
hotplate.model.function.Auth:
- .API_KEY = 'api_key'
- .NONE = 'none'
hotplate.model.function.Code:
- (digest, path, entries=0)
- .digest
- .entries
- .path
hotplate.model.function.Command:
- (argv, prestart=False, args=None, reports=False)
- .args
- .argv
- .prestart
- .reports
hotplate.model.function.DEFAULT_MEMORY:
- ' = 268435456'
hotplate.model.function.Dependencies:
- (runtime, digest, inputs, manifest, label, outside=())
- .digest
- .inputs
- .label
- .manifest
- .outside
- .runtime
hotplate.model.function.Entry: []
hotplate.model.function.Environment:
- (name, runtime='python', interpreter=None, preload=(), learn_preload=True, dependencies=(), memory=268435456, cpu=None, image=None, pinned=None, writable=(), shown=(), is_function=False, is_confined=True,
  code_at=None, server=None, server_variables=(), pool_size=2)
- .code_at
- .cpu
- .dependencies
- .image
- .interpreter
- .is_confined
- .is_function
- .learn_preload
- .memory
- .name
- .pinned
- .pool_size
- .preload
- .runtime
- .server
- .server_variables
- .shown
- .writable
hotplate.model.function.Function:
- (name, revision, entry, environment, code=None, memory=268435456, cpu=None, network='outbound', timeout=60.0, scaling=..., env=..., secrets=..., cluster_secrets=..., stored_secrets=..., files=..., secret_files=...,
  route=None, auth='none', retries=0, schedule=None, options=None, own_options=None, defect=None)
- .auth
- .cluster_secrets
- .code
- .cpu
- .defect
- .entry
- .env
- .environment
- .files
- .is_web
- .memory
- .name
- .network
- .options
- .own_options
- .pool_template(*, resizable)
- .retries
- .revision
- .route
- .scaling
- .schedule
- .secret_files
- .secret_texts()
- .secrets
- .stored_secrets
- .template()
- .timeout
- .without_a_cluster()
hotplate.model.function.Handler:
- (file, attribute='handler')
- .attribute
- .file
hotplate.model.function.LoadRequest:
- (path, content_type, body)
- .body
- .content_type
- .path
hotplate.model.function.NO_RUNTIME:
- ' = ''none'''
hotplate.model.function.Network:
- .NONE = 'none'
- .OUTBOUND = 'outbound'
hotplate.model.function.Placement:
- .PACK = 'pack'
- .SPREAD = 'spread'
hotplate.model.function.Scaling:
- (concurrency=1, scale_at=None, min_instances=0, max_instances=16, keep_instances=0, warm_up=0, max_calls=None, strategy='pool', placement='pack', idle_timeout=600.0, auto_idle=False, pause_after=None,
  start_timeout=120.0, queue_timeout=None, busy_timeout=None, max_queue=1000, cpu_request=None, target_cpu=None, scale_down_after=60.0)
- .auto_idle
- .busy_timeout
- .concurrency
- .cpu_request
- .idle_timeout
- .keep_instances
- .max_calls
- .max_instances
- .max_queue
- .min_instances
- .pause_after
- .placement
- .queue_timeout
- .scale_at
- .scale_down_after
- .start_timeout
- .strategy
- .target_cpu
- .warm_up
hotplate.model.function.Strategy:
- .DEDICATED = 'dedicated'
- .POOL = 'pool'
hotplate.model.function.Template:
- (environment, network='outbound', memory=268435456, cpu=None, options=None, own_ports=False)
- .cpu
- .environment
- .memory
- .network
- .options
- .own_ports
hotplate.model.function.UNLIMITED:
- ' = 2147483648'
hotplate.model.function.WebServer:
- (argv, port=None, args=None, load=None, report_port=None, folder=None)
- .args
- .argv
- .folder
- .load
- .port
- .report_port
hotplate.model.image.DOCKER_HUB:
- ' = ''docker.io'''
hotplate.model.image.Image:
- (digest, entrypoint=(), command=(), variables=(), user='')
- .command
- .digest
- .entrypoint
- .user
- .variables
hotplate.model.image.Platform:
- (architecture, os='linux')
- .architecture
- .of_machine(machine)
- .os
hotplate.model.image.Reference:
- (registry, repository, tag=None, digest=None)
- .digest
- .name
- .parse(text)
- .pinned(digest)
- .registry
- .repository
- .tag
hotplate.model.image.is_digest:
- (text)
hotplate.model.image.is_host:
- (text)
hotplate.model.invocation.BodyStream:
- .close()
hotplate.model.invocation.Headers: []
hotplate.model.invocation.Invocation:
- (function, body=b'', method='POST', path='/', query='', headers=(), patience=None, sharing_key=None, incoming=None, resends=0, upgrade=False, extra=None)
- .body
- .extra
- .function
- .headers
- .incoming
- .method
- .path
- .patience
- .query
- .resends
- .sharing_key
- .upgrade
hotplate.model.invocation.RawHeaders: []
hotplate.model.invocation.Reply:
- (status, headers, body=b'', stream=None)
- .body
- .headers
- .status
- .stream
hotplate.model.invocation.StartKind:
- .COLD = 'cold'
- .POOL = 'pool'
- .WARM = 'warm'
hotplate.model.invocation.trace_headers:
- (carrier)
hotplate.model.lesson.Amount: []
hotplate.model.lesson.LONGEST_GAP:
- ' = 691200.0'
hotplate.model.lesson.Lesson:
- (function, time, start_cost, habits)
- .function
- .habits
- .start_cost
- .time
hotplate.model.lesson.LevelLesson:
- (idle, gaps, frequency, overflows, exposure, sudden)
- .exposure
- .frequency
- .gaps
- .idle
- .overflows
- .sudden
hotplate.model.lesson.MOST_UNDEFINED:
- ' = 10000'
hotplate.model.limits.Limits:
- (request_size=33554432, buffered_size=536870912, reply_size=33554432, log_size=1048576, archive_size=268435456, source_size=1073741824, source_files=100000, stall_timeout=30.0)
- .archive_size
- .buffered_size
- .log_size
- .reply_size
- .request_size
- .source_files
- .source_size
- .stall_timeout
hotplate.model.pods.AGENT_CONTAINER:
- ' = ''agent'''
hotplate.model.pods.FUNCTION_CONTAINER:
- ' = ''function'''
hotplate.model.pods.Pairs: []
hotplate.model.pods.PodOptions:
- (name=None, labels=(), annotations=(), pod='{}', service='{}', autoscaler='{}', serving_labels=(), linger=0.0, port=None, exclusive=False)
- .annotations
- .autoscaler
- .exclusive
- .labels
- .linger
- .name
- .pod
- .port
- .service
- .serving_labels
hotplate.model.pods.REVISION_LABEL:
- ' = ''hotplate.dev/revision'''
hotplate.model.pods.legal:
- (text, longest=36)
hotplate.model.record.LOWEST_ERROR_STATUS:
- ' = 500'
hotplate.model.record.OK:
- ' = ''ok'''
hotplate.model.record.Output:
- (time, function, sandbox, call, stream, text)
- .call
- .function
- .sandbox
- .stream
- .text
- .time
hotplate.model.record.Record:
- (id, time, function, revision='', outcome='ok', fault='', cause='', detail='', status=0, sandbox='', start='', queued=0.0, starting=0.0, running=0.0, log_size=0, trace='')
- .cause
- .detail
- .fault
- .function
- .id
- .log_size
- .outcome
- .queued
- .revision
- .running
- .sandbox
- .start
- .starting
- .status
- .time
- .trace
- .without_detail()
hotplate.model.record.SandboxEvent:
- (sandbox, state, environment, function, cause, detail='', failure=False)
- .cause
- .detail
- .environment
- .failure
- .function
- .sandbox
- .state
hotplate.model.revision.revise:
- (function, key)
hotplate.model.revision.with_stored_secrets:
- (function, store, key)
hotplate.model.schedule.Schedule:
- (cron, timezone='UTC')
- .after(moment)
- .cron
- .latest(moment)
- .timezone
hotplate.model.schedule.parse_cron:
- (text)
hotplate.model.units.AUTO:
- ' = ''auto'''
hotplate.model.units.above_zero:
- (amount)
hotplate.model.units.format_duration:
- (seconds)
hotplate.model.units.format_size:
- (size)
hotplate.model.units.parse_cpu:
- (text)
hotplate.model.units.parse_duration:
- (text)
hotplate.model.units.parse_go_duration:
- (text)
hotplate.model.units.parse_idle_timeout:
- (text)
hotplate.model.units.parse_size:
- (text)
hotplate.runtimes.agent.session.AgentRuntime:
- (limits)
- .attach(instance, listener) async
hotplate.runtimes.http.session.HttpRuntime:
- (loader)
- .attach(instance, listener) async
hotplate.scheduler.actions.Action: []
hotplate.scheduler.actions.Changed:
- (sandbox, state, cause, error=None)
- .cause
- .error
- .sandbox
- .state
hotplate.scheduler.actions.Detach:
- (sandbox)
- .sandbox
hotplate.scheduler.actions.Grant:
- (lease, sandbox)
- .lease
- .sandbox
hotplate.scheduler.actions.Pause:
- (sandbox)
- .sandbox
hotplate.scheduler.actions.Resume:
- (sandbox)
- .sandbox
hotplate.scheduler.actions.Revoke:
- (lease, error)
- .error
- .lease
hotplate.scheduler.actions.Scale:
- (group, size)
- .group
- .size
hotplate.scheduler.actions.Specialize:
- (sandbox, function)
- .function
- .sandbox
hotplate.scheduler.actions.Start:
- (sandbox)
- .sandbox
hotplate.scheduler.actions.Stop:
- (sandbox)
- .sandbox
hotplate.scheduler.core.Scheduler:
- (abilities, memory_budget=None, id_prefix='s', *, auto_idle=False)
- .begin_trial(lease, function, now, *, may_be_new=False)
- .claim_lost(sandbox, now)
- .close(now)
- .cpu_measured(name, cores, now)
- .define(function, now)
- .drain(now)
- .end_trial(lease, promote, now)
- .exited(sandbox, error, now)
- .failed(sandbox, error, now)
- .found(sandbox_id, holds, now, *, ready=True)
- .loaded(sandbox, now)
- .lost(sandbox, now)
- .memory_measured(now, *, short)
- .next_due()
- .release(lease, now)
- .remove(name, now)
- .renew(lease, term, now)
- .resize_pool(template, size, now)
- .retire(sandbox, cause, now, *, spoiled=False)
- .scale_failed(name, error, now)
- .started(sandbox, now)
- .submit(lease, now, *, again=False)
- .tick(now)
- .used(sandbox, now)
hotplate.scheduler.lifecycle.State:
- .DRAINING = 'draining'
- .GENERIC = 'generic'
- .GONE = 'gone'
- .LOADING = 'loading'
- .PAUSED = 'paused'
- .READY = 'ready'
- .STARTING = 'starting'
hotplate.scheduler.state.Abilities:
- (pause=False, resize=False, own_groups=False, detach=False)
- .detach
- .own_groups
- .pause
- .resize
hotplate.scheduler.state.Lease:
- (owner, function, sharing_key=None, term=None, group=None, sandbox=None, start='warm', renewed=False, timer=None, track=None)
- .function
- .group
- .owner
- .renewed
- .sandbox
- .sharing_key
- .start
- .term
- .timer
- .track
hotplate.scheduler.state.Sandbox:
- (id, template, memory, state='starting', pool=None, group=None, function=None, origin='cold', owned=False, stopping=False, spoiled=False, leases=..., calls=0, created_at=0.0, bound_at=0.0, ready_at=0.0,
  idle_since=0.0, timer=None, pause_timer=None)
- .bound_at
- .calls
- .created_at
- .function
- .group
- .id
- .idle_since
- .is_serving
- .is_starting
- .leases
- .memory
- .origin
- .owned
- .pause_timer
- .pool
- .ready_at
- .spoiled
- .state
- .stopping
- .template
- .timer
