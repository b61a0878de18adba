openapi: 3.1.0
info:
  title: hotplate's admin API
  version: "1"
  description: >-
    Every front serves the paths tagged `all`. The rest are those of `hotplate serve`.
    Times are seconds since the epoch, durations are seconds, and sizes are bytes.
  license: {name: Apache 2.0, identifier: Apache-2.0}
servers: [{url: /api/v1}]
security: [{token: []}]

paths:
  /openapi.json:
    get:
      summary: This document
      tags: [all]
      responses:
        "200": {description: It, content: {application/json: {schema: {type: object}}}}
        default: &problem {$ref: "#/components/responses/Problem"}
  /status:
    get:
      summary: The version, the isolation in force, the memory budget and the pools
      tags: [all]
      responses:
        "200":
          description: The status. A front may add to it.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: *problem
  /functions:
    get:
      summary: Each function's revision, load and any problem
      tags: [all]
      responses:
        "200":
          description: The functions
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Function"}}}
        default: *problem
  /sandboxes:
    get:
      summary: Every sandbox
      tags: [all]
      responses:
        "200":
          description: The sandboxes
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}
        default: *problem
  /calls:
    get:
      summary: Records of calls, newest first
      tags: [all]
      parameters:
        - &function {name: function, in: query, schema: {type: string}}
        - {name: failed, in: query, schema: {type: boolean, default: false}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 100000}}
      responses:
        "200":
          description: The records, 20 by default
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Record", unevaluatedProperties: false}
        default: *problem
  /calls/{id}:
    get:
      summary: One record, with its logs
      tags: [all]
      parameters: [&id {name: id, in: path, required: true, schema: {type: string}}]
      responses:
        "200":
          description: The record
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Record"
                required: [logs]
                properties: {logs: &outputs {type: array, items: {$ref: "#/components/schemas/Output"}}}
                unevaluatedProperties: false
        default: *problem
  /logs:
    get:
      summary: Functions' output
      description: To follow it, pass `after` back, with `wait`.
      tags: [all]
      parameters:
        - *function
        - {name: call, in: query, schema: {type: string}}
        - {name: after, in: query, schema: {type: integer, minimum: 0}}
        - {name: wait, in: query, schema: {type: integer, minimum: 0, maximum: 60}}
        - *limit
        - name: size
          in: query
          description: Ends with the entry that brings them to this many bytes. 0 sets no such limit.
          schema: {type: integer, minimum: 0, default: 0}
      responses:
        "200":
          description: The latest 100 entries by default, or those after `after`
          content:
            application/json:
              schema:
                type: object
                required: [logs, after]
                additionalProperties: false
                properties: {logs: *outputs, after: {type: integer}}
        default: *problem
  /overview:
    get:
      summary: Live figures, a page of functions, memory, pools and sandboxes
      tags: [all]
      parameters:
        - *function
        - &window {name: window, in: query, schema: {enum: [5m, 1h], default: 5m}}
        - {name: search, in: query, description: Part of a name, schema: {type: string}}
        - {name: sort, in: query, schema: {enum: [calls, errors, p95, cold, name], default: calls}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, maximum: 1000000}}
        - &rows {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 500, default: 20}}
      responses:
        "200":
          description: "`function` narrows the summary, the series and the sandboxes' rows."
          content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}
        default: *problem
  /overview/calls:
    get:
      summary: The latest calls, the latest errors, or the slowest of each step in the window
      tags: [all]
      parameters:
        - *function
        - *window
        - {name: show, in: query, schema: {enum: [recent, errors, slowest], default: recent}}
        - *rows
      responses:
        "200":
          description: Records, each with an empty `detail`
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Record"}}}
        default: *problem
  /invoke/{name}/{path}:
    parameters:
      - &name {name: name, in: path, required: true, schema: {type: string}}
      - {name: path, in: path, required: true, schema: {type: string}}
    post:
      summary: Call a function, with this method or any other
      description: >-
        It needs no API key. The token is removed. `Hotplate-Authorization`, `Hotplate-Host` and
        `Hotplate-Origin` reach the function as `Authorization`, `Host` and `Origin`.
      tags: [all]
      requestBody: {content: {"*/*": {}}}
      responses:
        default: {description: The function's reply or a problem, content: {"*/*": {}}}

  /deploys:
    get:
      summary: The versions of deployed functions, by function and newest first
      tags: [serve]
      parameters: [*function]
      responses:
        "200":
          description: The versions
          content:
            application/json:
              schema: &versions {type: array, items: {$ref: "#/components/schemas/Version"}}
        default: *problem
    post:
      summary: Deploy a folder's functions, all or none
      description: Closing the connection before the last line abandons it, if it is not yet done.
      tags: [serve]
      parameters:
        - name: entry
          in: query
          description: A file at the top of the folder, to deploy in place of the whole
          schema: {type: string}
        - name: name
          in: query
          description: The project's name. By default, it is found by `repository` and `folder`.
          schema: {type: string}
        - name: repository
          in: query
          description: The project's Git remote and its path there, like `example.com/shop/backend`
          schema: {type: string}
        - name: folder
          in: query
          description: The machine and the path that it is sent from, like `laptop:/home/me/shop`
          schema: {type: string}
        - name: replace
          in: query
          description: Whether it may replace other projects' functions
          schema: {type: boolean, default: false}
      requestBody:
        description: >-
          A file that `/uploads/known` lists may be sent as an empty member, with the comment
          `hotplate-sha256:` and its digest.
        required: true
        content: {application/zip: {}}
      responses:
        "200": &progress
          description: A line of JSON for each event. The last has `deployed` or `error`.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/DeployEvent"}}}
        default: *problem
  /deploys/{name}:
    delete:
      summary: Delete a deployed function and its versions, once its calls have finished
      tags: [serve]
      parameters: [*name]
      responses:
        "200":
          description: It is deleted. `drained` is false if calls outlasted --drain-timeout.
          content:
            application/json:
              schema:
                type: object
                required: [function, drained]
                additionalProperties: false
                properties: {function: {type: string}, drained: {type: boolean}}
        default: *problem
  /deploys/{name}/rollback:
    post:
      summary: Return to another version
      tags: [serve]
      parameters:
        - *name
        - name: to
          in: query
          description: A number or a revision. By default, the version that the current one replaced.
          schema: {type: string}
      responses: {"200": *progress, default: *problem}
  /rollback:
    post:
      summary: Undo a whole deploy
      tags: [serve]
      parameters:
        - name: name
          in: query
          description: A project or a function. By default, the latest deploy of all is undone.
          schema: {type: string}
      responses: {"200": *progress, default: *problem}
  /functions/{name}/restart:
    post:
      summary: Replace a function's sandboxes, once a new one has loaded
      tags: [serve]
      parameters: [*name]
      responses:
        "200":
          description: New calls go to new sandboxes
          content:
            application/json:
              schema: {type: object, required: [function], properties: {function: {type: string}}}
        default: *problem
  /uploads/known:
    post:
      summary: Which of some large files the server has, so that a deploy may leave them out
      tags: [serve]
      requestBody:
        required: true
        content: &files
          application/json:
            schema:
              type: object
              required: [files]
              properties:
                files:
                  description: The SHA-256 of each
                  type: array
                  items: {type: string, pattern: "^[0-9a-f]{64}$"}
      responses:
        "200": {description: Those that it has, content: *files}
        default: *problem

  /backup:
    get:
      summary: A consistent copy of the server's state, for `hotplate restore`
      parameters:
        - name: built
          in: query
          description: Whether it holds installed packages and builds
          schema: {type: boolean, default: true}
      responses:
        "200":
          description: A gzipped tar. If the backup fails on the way, the connection is cut.
          content: {application/gzip: {}}
        default: *problem

  /secrets:
    get:
      summary: The names of stored secrets
      tags: [serve]
      responses:
        "200": &secrets
          description: Each with the functions that use it, and how it is kept
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Named"}}}
        default: *problem
  /secrets/encrypt:
    post:
      summary: Encrypt every secret that can be read with the server's first key
      tags: [serve]
      responses:
        "200": *secrets
        default: *problem
  /secrets/{name}:
    parameters: [*name]
    put:
      summary: Store a secret, and move the functions that use it to the new value
      tags: [serve]
      requestBody: {required: true, content: {text/plain: {}}}
      responses:
        "200":
          description: It is stored. The functions that are `behind` did not load with it.
          content: {application/json: {schema: {$ref: "#/components/schemas/Named"}}}
        default: *problem
    delete:
      summary: Delete a secret that no function uses
      tags: [serve]
      responses:
        "200": &deleted
          description: What was deleted
          content: {application/json: {schema: {$ref: "#/components/schemas/Named"}}}
        default: *problem
  /keys:
    get:
      summary: The names of API keys
      tags: [serve]
      responses:
        "200":
          description: Each with the functions that it opens. None stands for all.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Named"}}}
        default: *problem
  /keys/{name}:
    parameters: [*name]
    post:
      summary: Make an API key
      tags: [serve]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {functions: &strings {type: array, items: {type: string}}}
      responses:
        "200":
          description: The key, which is never given again
          content:
            application/json:
              schema:
                type: object
                required: [name, functions, key]
                additionalProperties: false
                properties: {name: {type: string}, functions: *strings, key: {type: string}}
        default: *problem
    delete:
      summary: Revoke an API key
      tags: [serve]
      responses: {"200": *deleted, default: *problem}

  /background:
    get:
      summary: Background calls, newest first
      tags: [serve]
      parameters:
        - *function
        - {name: status, in: query, schema: {$ref: "#/components/schemas/JobStatus"}}
        - *limit
      responses:
        "200":
          description: The calls without their results, 20 by default
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Job"}}}
        default: *problem
  /background/{id}:
    parameters: [*id]
    get:
      summary: One background call, with its result
      tags: [serve]
      responses:
        "200": &job
          description: The call as it now stands
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        default: *problem
    delete:
      summary: Cancel it, or discard a dead letter
      tags: [serve]
      responses: {"200": *job, default: *problem}
  /background/{id}/retry:
    post:
      summary: Send a dead letter again
      tags: [serve]
      parameters: [*id]
      responses: {"200": *job, default: *problem}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Problem:
      description: An RFC 9457 problem document
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Failure"
            required: [type, title, status]
            properties: {type: {type: string}, title: {type: string}, status: {type: integer}}
  schemas:
    Failure:
      type: object
      required: [fault, reason, detail]
      properties:
        fault: {enum: [caller, function, platform]}
        reason: {type: string}
        detail: {type: string}
    Status:
      type: object
      required: [version, url, memory, pools]
      properties:
        version: {type: string}
        url: {type: string}
        isolation: {type: array, items: {type: object}}
        memory:
          type: object
          required: [used, budget]
          properties: {used: {type: integer}, budget: {type: [integer, "null"]}}
        pools:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [environment, network, size, ready, problem]
            properties:
              environment: {type: string}
              network: {type: string, description: "outbound, public, none, or {allow: [...]}"}
              size: {type: integer}
              ready: {type: integer}
              problem: {type: string}
    Function:
      type: object
      additionalProperties: false
      required: [name, revision, entry, environment, sandboxes, running, waiting, problem]
      properties:
        name: {type: string}
        revision: {type: string}
        entry: {type: string}
        environment: {type: string}
        sandboxes: {type: integer}
        running: {type: integer}
        waiting: {type: integer}
        problem: {type: string}
    Sandbox:
      type: object
      additionalProperties: false
      required: [id, state, environment, function, revision, location, running, calls, memory, age, idle]
      properties:
        id: {type: string}
        state: {enum: [starting, generic, loading, ready, paused, parent, draining]}
        environment: {type: string}
        function: {type: string}
        revision: {type: string}
        location: {type: string}
        running: {type: integer}
        calls: {type: integer}
        memory: {type: integer, description: Its limit}
        age: {type: number}
        idle: {type: [number, "null"]}
    Record:
      type: object
      required: [id, time, function, revision, outcome, fault, cause, detail, status, sandbox,
                 start, queued, starting, running, log_size, trace]
      properties:
        id: {type: string}
        time: {type: number}
        function: {type: string}
        revision: {type: string}
        outcome: {type: string, description: "`ok`, or the error's reason"}
        fault: {enum: ["", caller, function, platform]}
        cause: {type: string}
        detail: {type: string, description: The traceback or the last output}
        status: {type: integer}
        sandbox: {type: string}
        start: {enum: ["", warm, pool, cold]}
        queued: {type: number}
        starting: {type: number}
        running: {type: number}
        log_size: {type: integer}
        trace: {type: string, description: "Its trace's id, if that was sampled"}
    Output:
      type: object
      additionalProperties: false
      required: [time, function, sandbox, call, stream, text]
      properties:
        time: {type: number}
        function: {type: string}
        sandbox: {type: string}
        call: {type: string}
        stream: {type: string}
        text: {type: string}
    Tally:
      type: object
      required: [calls, errors, cold, pool, p50, p95]
      properties:
        calls: {type: integer}
        errors: {type: integer, description: "Failed calls, and replies of 500 or more"}
        cold: {type: integer}
        pool: {type: integer}
        p50: {type: [number, "null"], description: Seconds}
        p95: {type: [number, "null"]}
    Summary:
      allOf: [{$ref: "#/components/schemas/Tally"}]
      required: [rate, p99]
      properties:
        rate: {type: number, description: Calls a second in the last 10 seconds}
        p99: {type: [number, "null"]}
    Overview:
      type: object
      required: [time, window, summary, series, function, functions, memory, pools, sandboxes]
      properties:
        time: {type: number}
        window: {type: number, description: Seconds}
        summary: {$ref: "#/components/schemas/Summary"}
        series:
          type: array
          description: Oldest first
          items:
            allOf: [{$ref: "#/components/schemas/Tally"}]
            required: [time, seconds]
            properties:
              time: {type: number, description: The step's end}
              seconds: {type: number}
        function: {oneOf: [{$ref: "#/components/schemas/Function"}, {type: "null"}]}
        functions:
          type: object
          required: [defined, problems, found, rows]
          properties:
            defined: {type: integer}
            problems: {type: integer}
            found: {type: integer}
            rows:
              type: array
              items:
                $ref: "#/components/schemas/Summary"
                required: [name, revision, entry, environment, sandboxes, running, waiting, problem, trend]
                description: It also has all that a Function has.
                properties:
                  trend:
                    type: array
                    description: Calls and errors a second, oldest first
                    maxItems: 30
                    items: {type: array, items: {type: number}, minItems: 2, maxItems: 2}
        memory: {$ref: "#/components/schemas/Status/properties/memory"}
        pools: {$ref: "#/components/schemas/Status/properties/pools"}
        sandboxes:
          type: object
          required: [uses, found, rows]
          properties:
            uses:
              type: object
              propertyNames: {enum: [busy, idle, pool, changing]}
              additionalProperties:
                type: object
                required: [count, memory]
                properties: {count: {type: integer}, memory: {type: integer}}
            found: {type: integer}
            rows: {type: array, maxItems: 50, items: {$ref: "#/components/schemas/Sandbox"}}
    Version:
      type: object
      additionalProperties: false
      required: [function, version, revision, time, current]
      properties:
        function: {type: string}
        version: {type: integer}
        revision: {type: string}
        time: {type: number}
        current: {type: boolean}
        project: {type: string, description: Empty if its deploy gave no name and no origin}
    DeployEvent:
      description: An empty one only keeps the connection alive.
      type: object
      maxProperties: 1
      additionalProperties: false
      properties:
        output: {type: string}
        deployed: *versions
        error:
          $ref: "#/components/schemas/Failure"
          properties: {output: {type: string, description: The traceback or the last output}}
    Named:
      type: object
      additionalProperties: false
      required: [name, time, functions]
      properties:
        name: {type: string}
        time: {type: number}
        functions: *strings
        behind: *strings
        encrypted: {type: boolean, description: Only for a secret}
        key:
          type: [integer, "null"]
          description: Which of the server's HOTPLATE_SECRET_KEYS opens the secret, counted from 1
    JobStatus: {enum: [queued, running, succeeded, dead, cancelled]}
    Job:
      type: object
      additionalProperties: false
      required: [id, function, status, location, accepted, ended, attempts, next_attempt, call, error]
      properties:
        id: {type: string}
        function: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        location: {type: string, description: Its path on the function port}
        accepted: {type: number}
        ended: {type: [number, "null"]}
        attempts: {type: integer, description: Those that have ended}
        next_attempt: {type: [number, "null"]}
        call: {type: [string, "null"], description: The record of its latest attempt}
        error: {oneOf: [{type: "null"}, {$ref: "#/components/schemas/Failure"}]}
        result:
          type: [object, "null"]
          description: The body is left out if it is over 1 MiB.
          additionalProperties: false
          required: [status, headers]
          properties:
            status: {type: integer}
            headers: {type: array, items: *strings}
            body: {type: string}
            body_base64: {type: string}
