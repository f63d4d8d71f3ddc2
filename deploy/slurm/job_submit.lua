-- slurmctld's job_submit.lua: holds a GPU job as it is submitted if its tenant's grants are spent, so that it cannot
-- start before grant-hold.sh next runs. That script releases it. See docs/concepts/grants.md.
--
-- No submission is ever rejected. If the aggregator gives no answer, the job is not held.

local SCRIPT = "/usr/local/bin/gpuledger-grant-hold"
-- grant-hold.sh releases the jobs that have this mark.
local MARK = "[gpuledger: grant spent]"
-- slurmctld waits while a job is being submitted, so an aggregator that has failed to answer is left alone this long.
local RETRY_AFTER_SECONDS = 60

local next_attempt = 0

-- Quotes a user's text for the shell.
local function quoted(text)
    return "'" .. string.gsub(text or "", "'", "'\\''") .. "'"
end

local function asks_for_gpus(job)
    for _, field in ipairs({ "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task" }) do
        for name in string.gmatch(job[field] or "", "gres[:/](%a+)") do
            if name == "gpu" or name == "shard" or name == "mps" then
                return true
            end
        end
    end
    return false
end

local function default_partition(partitions)
    for name, partition in pairs(partitions) do
        if partition.flag_default == 1 then
            return name
        end
    end
end

local function is_spent(job, partitions)
    if os.time() < next_attempt then
        return false
    end
    local command = table.concat({
        SCRIPT,
        "ask",
        quoted(string.lower(job.account or job.default_account or "")),
        string.format("%d", job.user_id),
        quoted(job.partition or default_partition(partitions)),
        quoted(job.qos or job.default_qos),
    }, " ")
    local pipe = io.popen(command)
    local state = pipe and pipe:read("*l")
    if pipe then
        pipe:close()
    end
    if not state then
        slurm.log_info("gpuledger: no balance from %s, so jobs are not held as they are submitted", SCRIPT)
        next_attempt = os.time() + RETRY_AFTER_SECONDS
    end
    return state == "spent"
end

function slurm_job_submit(job, partitions, submit_uid)
    -- A job with the priority 0 is held already, and is not ours to release.
    if job.priority ~= 0 and asks_for_gpus(job) and is_spent(job, partitions) then
        job.priority = 0
        job.admin_comment = (job.admin_comment or "") .. MARK
        slurm.log_user("Your GPU grant is spent, so this job is held until there is more.")
    end
    return slurm.SUCCESS
end

-- Slurm can count a hold at submission as the user's own, which the user could then lift.
function slurm_job_modify(request, job, partitions, modify_uid)
    local is_owners_release = request.priority == slurm.INFINITE and modify_uid == job.user_id and modify_uid ~= 0
    if is_owners_release and asks_for_gpus(job) and is_spent(job, partitions) then
        slurm.log_user("Your GPU grant is spent, so this job cannot be released yet.")
        return slurm.ESLURM_ACCESS_DENIED
    end
    return slurm.SUCCESS
end
